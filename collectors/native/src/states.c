#include "states.h"

#include "governor.h"

static uint64_t estimate(const struct pieces *pieces, uint32_t count) {
    if (pieces->timed >= count) return pieces->ticks;
    uint64_t each = pieces->timed ? pieces->ticks / pieces->timed : pieces->usual;
    return pieces->ticks + each * (count - pieces->timed);
}

uint64_t state_ticks(const struct state *state) {
    return estimate(&state->gaps, state->count) + estimate(&state->calls, state->count);
}

void states_rate_sites(struct summary *s) {
    static struct {
        uint64_t calls, ticks;
    } sites[SITE_NUMBERS];
    const struct state *first = s->states + 1, *stop = first + s->state_count;
    for (const struct state *state = first; state < stop; state++) {
        sites[state->site].calls += state->count;
        sites[state->site].ticks += estimate(&state->calls, state->count);
        sites[state->site_before].ticks += estimate(&state->gaps, state->count);
    }
    for (const struct state *state = first; state < stop; state++)
        if (state->count)
            governor_rate_site(state->site, sites[state->site].calls, sites[state->site].ticks);
    for (const struct state *state = first; state < stop; state++) {
        sites[state->site].calls = sites[state->site].ticks = 0;
        sites[state->site_before].ticks = 0;
    }
}
