/* A thread's last rows that were not written. They go into every heartbeat, so that a hang can be
 * explained whatever became of the timeline. All calls need the queue's lock. */
#pragma once

#include "row.h"

#define RECENT_ROWS 256

struct recent {
    uint32_t count; /* since a row was last written */
    uint64_t time;
    struct row rows[RECENT_ROWS];
};

/* `time` is the last one that is known of the thread. */
void recent_add(struct recent *recent, const struct row *rows, uint32_t count, uint64_t time);
/* The last ones, up to `*count`, in order. They stay valid until the next call. */
const struct row *recent_rows(const struct recent *recent, uint32_t *count);
