/* Keeps the collector from taking a descriptor number that the program expects to get.
 *
 * Every open returns the lowest free number, so even a brief one can come between the two calls
 * of `close(0); open(...)`. */
#pragma once

#include "common.h"

/* Gives the calling thread a table of descriptors of its own, with only standard error in it.
 * Returns false where the kernel or a sandbox does not allow it. */
bool descriptors_go_private(void);

/* The program's threads must open their own files. They do so with the collector's lock held, and
 * only if this allows it: not just after the program closed a standard stream. */
bool descriptors_may_open(void);
/* Called before the program closes a descriptor. */
void descriptors_closing(int fd);
