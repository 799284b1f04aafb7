/* Measures how long an OpenMP region was held up by threads that waited for their cores. */
#pragma once

#include "common.h"

/* One run of a region, on the stack of the thread that began it. */
struct team {
    uint64_t forked_at;
    uint64_t last_length;   /* of the run before */
    uint64_t held_up_until; /* the largest sum of a thread's end and its wait for its core */
    uint64_t first_thread_queued;
};

/* A thread's own notes, between the beginning and the end of its part. */
struct share {
    uint64_t cpu_ns; /* 0 in a region that is too short for it to be read */
};

struct share team_enter(const struct team *team);
void team_leave(struct team *team, struct share share, bool is_first_thread);
/* The ticks by which the region would have ended sooner, beyond the first thread's own wait. */
uint64_t team_delay(const struct team *team, uint64_t joined_at);
