/* What the kernel knows about a thread, sampled between its calls. */
#pragma once

#include "counters.h"

#define SAMPLE_ROWS 64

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
    uint64_t checked_at, checked_cpu_ns, probed_at, left_core_at, lost_rows;
    struct owned_file schedstat;
    bool opened, deep;
    struct counters counters[LEVELS];
    uint64_t totals[SAMPLE_WIDTH];
    uint64_t ring[SAMPLE_ROWS][SAMPLE_WIDTH];
};

void sampler_start(struct sampler *sampler);
void sampler_stop(struct sampler *sampler);
/* Adds a sample if the thread has been off its core since the last check, or if one is due. */
void sampler_check(struct sampler *sampler, uint64_t time);
