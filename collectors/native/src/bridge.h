/* Starts the Python collector when a program imports torch, and gives it the recorder. */
#pragma once

#include "common.h"

/* Called for every name that the program looks up in a library. */
void bridge_watch(const char *symbol);
