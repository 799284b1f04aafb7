/* The clock behind every timestamp, in ticks that the recording maps to seconds. */
#pragma once

#include <time.h>

#include "common.h"

extern bool clock_uses_tsc;
extern uint64_t ticks_per_ms;

INLINE uint64_t clock_ns(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

INLINE uint64_t now(void) {
#ifdef __x86_64__
    /* Steps of about 3 ns are fine enough, and let most durations fit two bytes. */
    if (!unlikely(!clock_uses_tsc)) return __builtin_ia32_rdtsc() >> 3;
#endif
    return clock_ns(CLOCK_MONOTONIC);
}

INLINE uint64_t ticks_of_us(uint64_t us) { return us * ticks_per_ms / 1000; }
INLINE uint64_t ns_of_ticks(uint64_t ticks) { return (uint64_t)(ticks * 1e6 / ticks_per_ms); }
INLINE uint64_t ticks_of_ns(uint64_t ns) { return (uint64_t)(ns * 1e-6 * ticks_per_ms); }

struct moment {
    uint64_t ticks, monotonic_ns, realtime_ns;
};

extern struct moment clock_origin;

void clock_start(void);
struct moment clock_moment(void);
/* What one reading has taken on average, when it was asked before. For the writer. */
uint64_t clock_cost_ns(void);
/* These two need the collector's lock. The wall clock is reckoned from the last moment noted. */
void clock_note(struct moment moment);
uint64_t clock_realtime_at(uint64_t ticks);
