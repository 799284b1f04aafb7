/* What the kernel knows about a thread, sampled between its calls. */
#pragma once

#include "counters.h"

#define SAMPLE_ROWS 64
#define SAMPLE_US 20000
#define RECENT_NS 1000000000

/* Longer than SAMPLE_US while samples are only added up. */
extern uint64_t sample_every_us;

/* Increments since the previous sample, but for the last three. */
#define SAMPLE_COLUMNS(X)                                                                          \
    X(time)                                                                                        \
    X(cpu_ns)                                                                                      \
    X(system_ns)                                                                                   \
    X(runqueue_ns)                                                                                 \
    X(minor_faults)                                                                                \
    X(major_faults) X(voluntary_switches) X(involuntary_switches) X(cpu) X(probe_ns) X(deep)

enum {
#define X(name) SAMPLE_##name,
    SAMPLE_COLUMNS(X)
#undef X
        SAMPLE_COUNTERS,
    SAMPLE_WIDTH = SAMPLE_COUNTERS + MAX_COUNTERS
};

struct sampler {
    uint32_t head, tail;
    int cpu;
    uint64_t checked_at, checked_cpu_ns, sampled_at, probed_at, left_core_at, lost_rows;
    uint64_t recent_off_cpu_ns; /* off its core, in about the last RECENT_NS */
    uint64_t held_up_ns;        /* by threads that waited for their cores, since its last sample */
    struct owned_file schedstat;
    bool opened, deep;
    struct counters counters[LEVELS];
    uint64_t totals[SAMPLE_WIDTH];
    uint64_t ring[SAMPLE_ROWS][SAMPLE_WIDTH];
};

void sampler_start(struct sampler *sampler);
void sampler_stop(struct sampler *sampler);
bool sampler_is_due(const struct sampler *sampler, uint64_t time);
/* Adds a sample if the thread has been off its core since the last check, or if one is due. */
void sampler_check(struct sampler *sampler, uint64_t time);
