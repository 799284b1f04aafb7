#include "governor.h"

#include <stdlib.h>
#include <string.h>

#include "clock.h"

/* Two clock reads for each of this many calls a second take about 0.2% of the time. */
#define CALLS_A_SECOND 50000
/* A burst of this many calls is timed in full. */
#define BURST_CALLS 250000
/* The governor lets go soon after the calls have thinned out. */
#define MOST_DEBT (BURST_CALLS + CALLS_A_SECOND / 5)
#define DENSE_US 20
#define LEAST_DENSE_CALLS 64
/* The number of untimed calls varies, so that the sample does not keep step with the program. */
#define TIMED_RUN 8
#define LEAST_SKIPS 256
#define SKIP_BITS 9

bool site_is_dense[SITE_NUMBERS];

static bool is_allowed;

void governor_start(void) {
    const char *setting = getenv("VAPRO_GOVERNOR");
    is_allowed = !setting || strcmp(setting, "off");
}

bool governor_add_calls(struct governor *governor, uint64_t calls, uint64_t time) {
    double seconds = (double)elapsed(governor->paid_until, time) / (double)ticks_per_ms / 1e3;
    double debt = governor->debt + (double)calls - seconds * CALLS_A_SECOND;
    governor->debt = debt < 0 ? 0 : debt > MOST_DEBT ? MOST_DEBT : debt;
    governor->paid_until = time;
    return is_allowed && governor->debt > BURST_CALLS;
}

void governor_rate_site(uint32_t site, uint64_t calls, uint64_t ticks) {
    bool is_brief = ticks < calls * ticks_of_us(DENSE_US);
    if (calls >= LEAST_DENSE_CALLS || !is_brief) poke(site_is_dense[site], is_brief);
}

void governor_count_timed(struct governor *governor, uint32_t site) {
    uint32_t skips = peek(governor->skips);
    if (!peek(site_is_dense[site])) {
        /* Only the next call can tell how long the code after this one took. */
        if (skips) governor->put_off = skips;
        poke(governor->skips, 0);
    } else if (governor->put_off) {
        poke(governor->skips, governor->put_off);
        governor->put_off = 0;
    } else if (!skips && ++governor->timed >= TIMED_RUN) {
        governor->timed = 0;
        governor->random = governor->random * 1664525 + 1013904223;
        poke(governor->skips, LEAST_SKIPS + (governor->random >> (32 - SKIP_BITS)));
    }
}
