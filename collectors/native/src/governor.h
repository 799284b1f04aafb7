/* Bounds what a thread pays for reading the clock.
 *
 * While a thread makes very many calls, most of those at dense sites go untimed: they still get a
 * row, whose times are 0. A site is dense if its calls, and the code after them, are brief. Short
 * runs of dense calls are timed as a sample, and so is every other call and the one after it. */
#pragma once

#include "row.h"

struct governor {
    uint32_t skips; /* dense calls that may yet go untimed. The writer sets it to 0 in a stall */
    uint32_t put_off, timed, random;
    bool is_on;
    /* Guarded by the lock: */
    double debt; /* calls beyond the allowed rate */
    uint64_t paid_until;
};

extern bool site_is_dense[SITE_NUMBERS];

void governor_start(void);
/* With the lock held: counts the thread's calls up to `time`. Returns whether they are too many. */
bool governor_add_calls(struct governor *governor, uint64_t calls, uint64_t time);
/* With the lock held: for the calls at a site, and the time in and after them. */
void governor_rate_site(uint32_t site, uint64_t calls, uint64_t ticks);
void governor_count_timed(struct governor *governor, uint32_t site);

INLINE bool governor_skips(struct governor *governor, uint32_t site) {
    uint32_t skips = peek(governor->skips);
    if (!skips || !peek(site_is_dense[site])) return false;
    poke(governor->skips, skips - 1);
    return true;
}
