/* Reads the job's memory through the kernel, so that a stale pointer gives a failure and no fault.
 * Only the writer comes here. */
#pragma once

#include "common.h"

bool read_memory(word address, void *out, size_t size);
/* Reads whole pages and keeps them until `forget_changing`. For stacks. */
bool read_changing(word address, void *out, size_t size);
void forget_changing(void);
/* The same, for what stays as it is until a library is unloaded. */
bool read_constant(word address, void *out, size_t size);
void forget_constant(void);
