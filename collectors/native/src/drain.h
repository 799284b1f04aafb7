/* Empties a thread's rings: into its summary always, and into the timeline if that is being kept.
 * All calls need the queue's lock. */
#pragma once

#include "detail.h"
#include "recent.h"
#include "summary.h"

/* What a thread with a ring keeps beside it. */
struct stores {
    struct row ring[RING_ROWS];
    struct summary summary;
    struct recent recent;
    struct pace pace;
};

/* Samples are written in few large chunks, unless `all_samples` are wanted. */
void drain(struct thread *t, bool all_samples);
/* For the writer, which also looks after a thread that makes no calls. */
void drain_from_outside(struct thread *t, uint64_t time, bool ends_interval);
/* For a thread that will make no more calls. */
void drain_at_end(struct thread *t);
/* Packs up to `rows` of its last calls that were not written. Returns false if they do not fit. */
bool drain_recent(const struct thread *t, uint32_t rows, uint8_t **chunks, const uint8_t *stop);
