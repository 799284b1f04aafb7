/* What a thread does between its calls now and then: it empties its ring, and checks whether it has
 * been off its core. The time that this takes is measured, for the overhead that reports state. */
#pragma once

#include "thread_state.h"

/* The core on which the first thread was last sampled. */
extern int recent_cpu;

void thread_drain(struct thread *t);
/* Samples the thread if that is due, and returns the time afterwards. */
uint64_t check_up(struct thread *t, uint64_t time);
/* These do the same, but save the system call if the gap or the call that has just ended took no
 * longer than usual. */
uint64_t check_gap(struct thread *t, uint32_t site, uint64_t time);
void check_call(struct thread *t, uint32_t site, uint64_t start, uint64_t end);
