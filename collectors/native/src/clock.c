#include "clock.h"

#include <stdlib.h>
#include <string.h>

#include "system.h"

bool clock_uses_tsc;
uint64_t ticks_per_ms = 1000000;
struct moment clock_origin;
static struct moment noted;

#define CALIBRATION_NS 200000
/* If each of these took over a microsecond, they were preempted. */
#define COSTED_READINGS 32

struct moment clock_moment(void) {
    /* The tightest of a few tries, since a preemption between the reads would skew the pair. */
    struct moment best = {0};
    uint64_t tightest = UINT64_MAX;
    for (int try = 0; try < 3; try++) {
        uint64_t before = now();
        struct moment moment = {0, clock_ns(CLOCK_MONOTONIC), clock_ns(CLOCK_REALTIME)};
        uint64_t width = now() - before;
        moment.ticks = before + width / 4;
        if (width < tightest) tightest = width, best = moment;
    }
    return best;
}

void clock_start(void) {
    if (clock_origin.ticks) return;
#ifdef __x86_64__
    /* The kernel offers the TSC only while it finds it steady and equal across cores. */
    char sources[256];
    const char *choice = getenv("VAPRO_CLOCK");
    read_text("/sys/devices/system/clocksource/clocksource0/available_clocksource", sources,
              sizeof sources);
    clock_uses_tsc = strstr(sources, "tsc ") && !(choice && !strcmp(choice, "monotonic"));
#endif
    struct moment first = clock_moment(), last = first;
    while (clock_uses_tsc && last.monotonic_ns - first.monotonic_ns < CALIBRATION_NS)
        last = clock_moment();
    if (clock_uses_tsc)
        ticks_per_ms =
            (uint64_t)((last.ticks - first.ticks) * 1e6 / (last.monotonic_ns - first.monotonic_ns));
    clock_origin = noted = first;
}

uint64_t clock_cost_ns(void) {
    static uint64_t ticks, readings;
    uint64_t start = now(), end = start;
    for (int i = 0; i < COSTED_READINGS; i++) end = now();
    if (end - start < ticks_of_us(COSTED_READINGS))
        ticks += end - start, readings += COSTED_READINGS;
    return readings ? ns_of_ticks(ticks) / readings : 0;
}

void clock_note(struct moment moment) { noted = moment; }

uint64_t clock_realtime_at(uint64_t ticks) {
    return noted.realtime_ns + ns_of_ticks(elapsed(noted.ticks, ticks)) -
           ns_of_ticks(elapsed(ticks, noted.ticks));
}
