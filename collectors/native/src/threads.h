/* The threads that have made a recorded call, as the writer sees them. */
#pragma once

#include "notes.h"

/* Called as the library loads. Setting one of a process's first 32 thread keys never allocates. */
bool threads_start(void);
/* With the lock held: the living thread that has this number, or NULL. */
struct thread *threads_find(uint32_t number);
/* Moves what every thread holds into the queue. */
void threads_drain(void);
/* Adds the exact counts, the calls in progress and the collector's own cost to a heartbeat. */
void threads_report(struct note *note);
/* The core on which a thread of this process was last sampled. */
int threads_recent_cpu(void);
