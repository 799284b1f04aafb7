/* Starts the Python collector when a program imports torch, and gives it the recorder. */
#pragma once

#include "common.h"

/* For work inside the loader, with every name that the program looks up in a library. Says whether
 * bridge_start should follow. */
bool bridge_prepare(const char *symbol);
void bridge_start(void);
