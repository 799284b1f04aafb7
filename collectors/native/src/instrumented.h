/* Chooses sensors among the functions of a program that was built with -finstrument-functions. */
#pragma once

#include "common.h"

/* For work inside the loader. */
bool instrumented_has(const char *name);
word instrumented_wrapper(const char *name, word target);
