/* Writes the stacks that were seen, as a tree of frames and a row for each sample. */
#pragma once

#include "stack.h"

#define FRAME_COLUMNS(X) X(number) X(caller) X(code) X(place)
#define PROFILE_COLUMNS(X) X(time) X(frame) X(doing) X(holder)

enum doing { ON_CPU, SLEEPING, IN_A_CALL, AWAITING_INTERPRETER, AT_PAGE_FAULT };

/* `holder` tells the Python thread whose stack it is, if the sampled one waited for it. */
void profile_add(uint64_t time, const struct stack *stack, enum doing doing, uint32_t holder);
/* Queues what has gathered, if that is enough for a chunk, or anyway. */
void profile_flush(bool anyway);
