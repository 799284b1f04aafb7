/* Ends a summary's intervals, and writes them.
 *
 * Intervals end at multiples of a power of two on the wall clock, so those of all ranks nest. They
 * are as short as the budget can keep up. All calls need the queue's lock. */
#pragma once

#include "notes.h"
#include "thread_state.h"

/* Writes the thread's interval if it has begun, and begins the one that `time` is in. */
void interval_turn(struct thread *t, uint64_t time);
/* For a thread that ends. One that lived for less than an interval leaves no summary. */
void intervals_end(struct thread *t);
/* The width of the intervals that begin now. */
uint64_t intervals_width_ns(void);
/* How long the first thread's main loop has lately taken for one step. */
uint64_t intervals_step_ns(void);
/* Adds their tables' names and columns to a list. */
void intervals_describe(struct note *note);
