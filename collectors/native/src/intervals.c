#include "intervals.h"

#include <string.h>

#include "budget.h"
#include "states.h"
#include "tables.h"

#define LEAST_WIDTH_NS (1ul << 25)
/* Even when the budget is too small, the run so far is divided into this many intervals. */
#define FEWEST_INTERVALS 8
/* A state with less of the interval than this fraction is not listed. */
#define LISTED_FRACTION 1024
#define BYTES_MEMORY 4

#define INTERVAL_COLUMNS(X)                                                                        \
    X(time)                                                                                        \
    X(length) X(width_ns) X(untimed) X(unlisted) X(late) X(collections) X(full_collections)
/* In the order of a sample's columns. */
#define USAGE_COLUMNS(X)                                                                           \
    X(sampled)                                                                                     \
    X(cpu_ns)                                                                                      \
    X(system_ns)                                                                                   \
    X(runqueue_ns)                                                                                 \
    X(minor_faults)                                                                                \
    X(major_faults) X(voluntary_switches) X(involuntary_switches) X(cpu) X(probe_ns) X(probes)
#define STATE_COLUMNS(X)                                                                           \
    X(site_before)                                                                                 \
    X(site)                                                                                        \
    X(section)                                                                                     \
    X(sizes)                                                                                       \
    X(work)                                                                                        \
    X(count) X(timed_gaps) X(gap) X(asleep) X(timed_calls) X(duration) X(bytes) X(object) X(tag)
#define EARLIER_COLUMNS(X)                                                                         \
    X(earlier_timed_gaps) X(earlier_gap) X(earlier_timed_calls) X(earlier_duration)
#define OUTLIER_COLUMNS(X) X(time) X(site_before) X(site) X(length) X(usual)

#define ONE(name) +1
enum {
    INTERVAL_WIDTH = INTERVAL_COLUMNS(ONE),
    OFF_CPU_WIDTH = OFF_CPU_COLUMNS(ONE),
    STATE_WIDTH = STATE_COLUMNS(ONE),
    EARLIER_WIDTH = EARLIER_COLUMNS(ONE),
    OUTLIER_WIDTH = OUTLIER_COLUMNS(ONE),
};

/* What one interval of every thread takes in the file. */
static uint64_t usual_bytes;
static uint64_t width_ns = LEAST_WIDTH_NS, step_ns;

uint64_t intervals_width_ns(void) { return width_ns; }

uint64_t intervals_step_ns(void) { return step_ns; }

static void choose_width(struct summary *s, uint64_t bytes) {
    uint64_t before = s->usual_bytes;
    s->usual_bytes = before ? before - before / BYTES_MEMORY + bytes / BYTES_MEMORY : bytes;
    usual_bytes += s->usual_bytes - before;
    uint64_t widest = ns_of_ticks(elapsed(clock_origin.ticks, s->time)) / FEWEST_INTERVALS;
    double bytes_a_ns = budget_rate(ACCOUNT_SUMMARIES) / 1e9;
    width_ns = LEAST_WIDTH_NS;
    while ((double)width_ns * bytes_a_ns < (double)usual_bytes && width_ns < widest) width_ns *= 2;
}

static void note_step(const struct summary *s, uint64_t length) {
    const struct state *heaviest = s->states;
    for (const struct state *state = s->states; state <= s->states + s->state_count; state++)
        if (state->gaps.ticks > heaviest->gaps.ticks) heaviest = state;
    /* A short interval may hold only a part of a step. */
    step_ns = most(ns_of_ticks(length) / most(heaviest->count, 1), step_ns - step_ns / 4);
}

static bool is_listed(const struct summary *s, const struct state *state, uint64_t length) {
    return state != s->states && state_ticks(state) > length / LISTED_FRACTION;
}

static bool write_states(const struct thread *t, uint64_t length, uint64_t *unlisted) {
    static uint64_t rows[MAX_STATES][STATE_WIDTH + EARLIER_WIDTH];
    const struct summary *s = t->summary;
    uint32_t count = 0;
    for (const struct state *state = s->states; state <= s->states + s->state_count; state++) {
        if (!is_listed(s, state, length)) {
            *unlisted += state->gaps.ticks + state->calls.ticks;
            continue;
        }
        uint64_t row[STATE_WIDTH] = {state->site_before, state->site,        state->section,
                                     state->sizes,       state->work,        state->count,
                                     state->gaps.timed,  state->gaps.ticks,  state->asleep,
                                     state->calls.timed, state->calls.ticks, state->bytes,
                                     state->object,      state->tag};
        memcpy(rows[count], row, sizeof row);
        memcpy(rows[count++] + STATE_WIDTH, &s->earlier[state - s->states], sizeof *s->earlier);
    }
    struct rows states = {TABLE_STATES, t->number, *rows, LENGTH(*rows), count, s->time};
    return !count || table_add(&states, ACCOUNT_SUMMARIES);
}

static bool write_interval(const struct thread *t) {
    const struct summary *s = t->summary;
    const struct interval *interval = &s->interval;
    const struct usage *usage = &interval->usage;
    uint64_t length = s->time - interval->from, unlisted = 0;
    if (!write_states(t, length, &unlisted)) return false;

    uint64_t row[INTERVAL_WIDTH + OFF_CPU_WIDTH + SAMPLE_WIDTH] = {
        s->time,  length,         interval->width_ns, interval->untimed,
        unlisted, interval->late, usage->collections, usage->full_collections};
    memcpy(row + INTERVAL_WIDTH, usage->off_cpu_ticks, sizeof usage->off_cpu_ticks);
    memcpy(row + INTERVAL_WIDTH + OFF_CPU_WIDTH, usage->sums, sizeof usage->sums);
    int width = INTERVAL_WIDTH + OFF_CPU_WIDTH + SAMPLE_COUNTERS + cheap_counter_count;
    struct rows sums = {TABLE_INTERVALS, t->number, row, (uint16_t)width, 1, 0};
    if (!table_add(&sums, ACCOUNT_SUMMARIES)) return false;
    const uint64_t *values = (const uint64_t *)interval->outliers;
    struct rows outliers = {TABLE_OUTLIERS,          t->number, values, OUTLIER_WIDTH,
                            interval->outlier_count, 0};
    if (outliers.count) table_add(&outliers, ACCOUNT_SUMMARIES);
    return true;
}

static void note_unlisted(struct summary *s, uint64_t length) {
    for (uint32_t number = 1; number <= s->state_count; number++) {
        const struct state *state = &s->states[number];
        struct earlier *earlier = &s->earlier[number];
        if (is_listed(s, state, length)) {
            *earlier = (struct earlier){0};
        } else {
            earlier->timed_gaps += state->gaps.timed, earlier->gap += state->gaps.ticks;
            earlier->timed_calls += state->calls.timed, earlier->duration += state->calls.ticks;
        }
    }
}

static void clear_states(struct summary *s) {
    /* A full table starts again, or it would stay full of the states of an earlier phase. */
    if (s->state_count == MAX_STATES) {
        memset(s->places, 0, sizeof s->places);
        memset(s->earlier, 0, sizeof s->earlier);
        s->state_count = 0;
        s->state = NULL;
    }
    for (struct state *state = s->states; state <= s->states + s->state_count; state++) {
        state->count = state->gaps.timed = state->calls.timed = 0;
        state->bytes = state->asleep = state->gaps.ticks = state->calls.ticks = 0;
    }
}

/* An interval that finds no room in the queue goes on, so no time is left out. */
static void close_interval(struct thread *t) {
    struct summary *s = t->summary;
    uint64_t length = s->time - s->interval.from, before = budget_spent(ACCOUNT_SUMMARIES);
    if (!length || !write_interval(t)) return;
    choose_width(s, budget_spent(ACCOUNT_SUMMARIES) - before);
    if (!t->number) note_step(s, length);
    if (peek(t->governor.is_on)) states_rate_sites(s);
    note_unlisted(s, length);
    clear_states(s);
    memset(&s->interval, 0, sizeof s->interval);
    s->interval.from = s->time;
}

void interval_turn(struct thread *t, uint64_t time) {
    struct interval *interval = &t->summary->interval;
    close_interval(t);
    interval->width_ns = width_ns;
    interval->closes_at = time + 1 + ticks_of_ns(width_ns - clock_realtime_at(time) % width_ns);
}

void intervals_end(struct thread *t) {
    if (t->summary->usual_bytes || !t->number) close_interval(t);
    usual_bytes -= t->summary->usual_bytes;
    t->summary->usual_bytes = 0;
}

#define X(name) ",\"" #name "\""

void intervals_describe(struct note *note) {
    note_format(note, ",{\"name\":\"intervals\",\"columns\":[%s",
                &(INTERVAL_COLUMNS(X) OFF_CPU_COLUMNS(X) USAGE_COLUMNS(X))[1]);
    for (int i = 0; i < cheap_counter_count; i++) note_format(note, ",\"%s\"", counter_names[i]);
    note_format(note, "]},{\"name\":\"states\",\"columns\":[%s]}",
                &(STATE_COLUMNS(X) EARLIER_COLUMNS(X))[1]);
    note_format(note, ",{\"name\":\"outliers\",\"columns\":[%s]}", &(OUTLIER_COLUMNS(X))[1]);
}
