/* Adds a thread's rows to the states of its summary (states.h), one interval after another.
 * All calls need the queue's lock. */
#pragma once

#include "states.h"
#include "thread_state.h"

/* What some rows held. */
struct batch {
    uint64_t from, until, calls, untimed;
    bool has_outlier;
};

/* `samples` is the head of the thread's ring of samples, read before that of its rows. */
struct batch summary_add_rows(struct thread *t, const struct row *rows, uint32_t count,
                              uint32_t samples);
/* Takes the samples that are ahead of the rows. */
void summary_add_samples(struct thread *t, uint32_t samples);
