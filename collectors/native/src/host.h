/* Evidence about the host and the cgroup, which the writer reads so that no rank waits for it. */
#pragma once

#include "common.h"

/* Running totals, but for the last four. */
#define HOST_COLUMNS(X)                                                                            \
    X(time)                                                                                        \
    X(throttled_ns)                                                                                \
    X(steal_ns)                                                                                    \
    X(cpu_pressure_ns)                                                                             \
    X(io_pressure_ns)                                                                              \
    X(memory_pressure_ns)                                                                          \
    X(process_cpu_ns) X(frequency_khz) X(threads) X(allowed_cpus) X(resident_kb)

enum {
#define X(name) HOST_##name,
    HOST_COLUMNS(X)
#undef X
        HOST_WIDTH
};

void host_start(int rank);
/* What is about the whole host is read by its ranks in turn, and else repeats the last reading. */
void host_read(uint64_t values[HOST_WIDTH], uint64_t second);
/* Whether every thread but the collector's own has ended. It also counts them for `host_read`. */
bool host_process_is_over(void);
