/* A thread's summary: the time of its calls, added up by state for the current interval.
 *
 * A state is a call together with the gap before it. It is identified by the sites at both ends of
 * that gap, the sizes of the two calls, and their section. All calls need the queue's lock. */
#pragma once

#include "off_cpu.h"

#define MAX_STATES 512
#define STATE_BITS 11
#define MAX_OUTLIERS 8

/* A state's gaps, or its calls. Their ticks leave out the time that the thread lost its core. */
struct pieces {
    uint64_t ticks, usual;
    uint32_t timed, seen;
};

/* The timed pieces of the intervals in which a state was too small to list, since it last was
 * listed. They are the baseline of brief code that is listed only when it is slow. */
struct earlier {
    uint64_t timed_gaps, gap, timed_calls, duration;
};

struct state {
    uint64_t key, bytes;
    uint32_t count, object, tag, work;
    struct pieces gaps, calls;
    uint64_t asleep; /* in its gaps */
    uint16_t site_before, site, section, sizes;
    bool is_plain; /* an MPI call whose usual times are known */
};

/* A thread that is found this long after its last timed call has stalled. The piece that it is in
 * gets a state with this bit in its `sizes`. */
#define STALL_US 20000
#define STALLED_SIZES (1u << 15)

/* A gap or a call that took far longer than is usual for its state. */
struct outlier {
    uint64_t end, site_before, site, length, usual;
};

/* Whole rows, from the end of the previous interval's last one. */
struct interval {
    uint64_t from, closes_at, width_ns;
    uint64_t untimed; /* ticks in which no single piece was timed */
    uint64_t late;    /* what the gaps took beyond their usual time */
    struct usage usage;
    uint32_t outlier_count;
    struct outlier outliers[MAX_OUTLIERS];
};

struct summary {
    /* Where the thread is, after the rows so far. */
    uint64_t time;
    bool time_is_exact; /* the last row's end was timed */
    bool is_stalled;    /* the writer found it stalled among untimed calls */
    uint32_t site, size, polls, section, work;
    uint64_t context; /* a hash of the last two */
    struct state *state;

    uint32_t next_sample;
    struct off_cpu off_cpu;
    struct interval interval;
    uint64_t usual_bytes; /* that one of its intervals takes in the file */
    uint64_t rated_at;
    uint32_t state_count;
    uint16_t places[1 << STATE_BITS]; /* in `states`, where 0 stands for all that found no room */
    struct state states[1 + MAX_STATES];
    struct earlier earlier[1 + MAX_STATES];
};

/* Tells the governor which sites are dense. */
void states_rate_sites(struct summary *summary);
/* The ticks that a state took in this interval, with an estimate for its untimed pieces. */
uint64_t state_ticks(const struct state *state);
