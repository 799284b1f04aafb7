#include "depth.h"

#include "output.h"

#define SECOND_NS 1000000000ul
#define GRANT_NS (5 * SECOND_NS)
/* However large the job, a shared file system sees about this many looks a second. */
#define LOOKS_A_SECOND 1000

bool depth_wanted;
static uint64_t look_every_ns = SECOND_NS;

void depth_start(int world_size) {
    if (world_size > LOOKS_A_SECOND)
        look_every_ns = (uint64_t)world_size * (SECOND_NS / LOOKS_A_SECOND);
}

void depth_poll(uint64_t monotonic_ns) {
    static uint64_t next_look, granted, until;
    if (monotonic_ns >= next_look) {
        uint64_t asked = output_ask();
        if (asked && asked != granted) until = monotonic_ns + GRANT_NS, granted = asked;
        next_look = monotonic_ns + look_every_ns - SECOND_NS / 10;
    }
    release(depth_wanted, monotonic_ns < until);
}
