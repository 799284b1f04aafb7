#include "summary.h"

#include "intervals.h"
#include "sites.h"

/* Below a page, a transfer's size does not matter. Above it, each doubling is a class. */
#define SMALL_SIZE_BITS 12
#define SIZE_CLASS_BITS 6
/* Declared work is a float. Without these bits, amounts within about 4% are equal. */
#define FINE_WORK_BITS 19
#define WORK_DIGEST_BITS 16
/* A gap this short after a poll, or any gap after this many polls, is part of a spinning wait. */
#define SPIN_GAP_US 5
#define SPIN_POLLS 32
/* The first repeats find cold caches, so each replaces the usual time. */
#define COLD_REPEATS 4
#define USUAL_MEMORY_BITS 6
/* Rows shorter than this do not count as late, and do not change the usual times. */
#define TINY_US 1
/* An outlier takes twice the usual time, and this much more. */
#define OUTLIER_US 10000

INLINE uint32_t size_class(uint64_t bytes) {
    return 63 - (uint32_t)__builtin_clzl(bytes >> SMALL_SIZE_BITS << 1 | 1);
}

/* 0 if a mark declares nothing. The lowest bit says that it has shapes. */
static uint32_t work_digest(const struct row *mark) {
    if (!mark->bytes && !mark->peer) return 0;
    uint64_t digest = mix(mark->bytes >> FINE_WORK_BITS, mark->peer) >> (66 - WORK_DIGEST_BITS);
    return (uint32_t)(digest + 1) << 1 | (mark->peer != 0);
}

INLINE uint64_t key_of(uint32_t site_before, uint32_t site, uint32_t sizes, uint64_t context) {
    return ((uint64_t)sizes << 32 | site_before << 16 | site) ^ context;
}

static struct state *find_state(struct summary *s, uint32_t site, uint32_t sizes) {
    uint64_t key = key_of(s->site, site, sizes, s->context);
    size_t at = spread(key, STATE_BITS);
    for (; s->places[at]; at = (at + 1) % LENGTH(s->places))
        if (s->states[s->places[at]].key == key) return &s->states[s->places[at]];
    if (s->state_count == MAX_STATES) return &s->states[0];
    s->places[at] = (uint16_t)++s->state_count;
    struct state *state = &s->states[s->state_count];
    *state = (struct state){.key = key,
                            .work = s->work,
                            .site_before = (uint16_t)s->site,
                            .site = (uint16_t)site,
                            .section = (uint16_t)s->section,
                            .sizes = (uint16_t)sizes};
    return state;
}

/* Counts a row in its state, and moves on to it. */
static struct state *count_row(struct summary *s, const struct row *row, uint32_t stalled) {
    uint32_t site = row->site % SITE_NUMBERS, kind = site_kinds[site];
    /* The other rows hold something else in place of bytes. */
    uint64_t bytes = kind == SITE_MARK || (row->count && kind != SITE_FILE) ? 0 : row->bytes;
    uint32_t size = size_class(bytes);
    struct state *state = find_state(s, site, s->size << SIZE_CLASS_BITS | size | stalled);
    state->count++;
    state->bytes += bytes;
    state->object = row->object;
    state->is_plain =
        kind == SITE_CALL && least(state->gaps.seen, state->calls.seen) >= COLD_REPEATS;
    s->site = site, s->size = size;
    if (unlikely(kind == SITE_MARK)) {
        state->tag = row->tag;
        s->section = site, s->work = work_digest(row);
        s->context = mix(s->section, s->work);
    }
    return state;
}

static void add_outlier(struct interval *interval, struct outlier outlier) {
    struct outlier *smallest = interval->outliers;
    if (interval->outlier_count < MAX_OUTLIERS) {
        smallest[interval->outlier_count++] = outlier;
        return;
    }
    for (struct outlier *each = smallest; each < interval->outliers + MAX_OUTLIERS; each++)
        if (each->length - each->usual < smallest->length - smallest->usual) smallest = each;
    if (outlier.length - outlier.usual <= smallest->length - smallest->usual) return;
    /* They stay in order of time. */
    for (; smallest < interval->outliers + MAX_OUTLIERS - 1; smallest++) *smallest = smallest[1];
    *smallest = outlier;
}

/* One long piece moves the usual time only a little. */
INLINE void add_warm_piece(struct pieces *pieces, uint64_t own) {
    uint64_t usual = pieces->usual, capped = least(own, 4 * usual + (1 << USUAL_MEMORY_BITS));
    pieces->usual = usual + (uint64_t)((int64_t)(capped - usual) >> USUAL_MEMORY_BITS);
    pieces->ticks += own;
    pieces->timed++;
}

/* Returns whether a piece of that length, `own` of it on the core or asleep, is an outlier. */
static bool add_piece(struct pieces *pieces, uint64_t length, uint64_t own) {
    uint64_t usual = pieces->usual;
    add_warm_piece(pieces, own);
    if (pieces->seen < COLD_REPEATS) {
        pieces->seen++, pieces->usual = own;
        return false;
    }
    return length > 2 * usual && length - usual > ticks_of_us(OUTLIER_US);
}

static void take_samples(struct thread *t, uint32_t head, uint64_t until, uint64_t call_from) {
    struct summary *s = t->summary;
    if (head - s->next_sample > SAMPLE_ROWS) s->next_sample = head;
    for (; s->next_sample != head; s->next_sample++) {
        const uint64_t *sample = t->sampler.ring[s->next_sample % SAMPLE_ROWS];
        if (sample[SAMPLE_time] > until) break;
        off_cpu_add_sample(&s->off_cpu, sample, s->time, call_from);
    }
}

/* How a timed row divides the time since the previous one. A piece that is not known has no ticks.
 */
struct split {
    bool gap_is_known, call_is_known, is_stalled;
    uint64_t call_from, gap, call;
};

static struct split split_row(struct summary *s, const struct row *row, uint64_t end) {
    uint64_t start = least(most(row->start, s->time), end);
    struct split split = {
        row->start && s->time_is_exact, row->start && row->end, false, start, 0, 0};
    /* The piece in which a thread stalled took nearly all the time since its last timed one. */
    if (unlikely(s->is_stalled) && !split.gap_is_known) {
        split.is_stalled = (row->start ? start : end) - s->time > ticks_of_us(STALL_US);
        *(row->start ? &split.gap_is_known : &split.call_is_known) = split.is_stalled;
    }
    split.gap = split.gap_is_known ? start - s->time : 0;
    split.call = split.call_is_known ? end - start : 0;
    return split;
}

struct lost {
    uint64_t in_gap, in_call, asleep;
};

static struct lost place_off_cpu(struct summary *s, const struct split *split) {
    const uint64_t *gap = off_cpu_place(&s->off_cpu, IN_GAP, split->gap);
    const uint64_t *call = off_cpu_place(&s->off_cpu, IN_CALL, split->call);
    struct lost lost = {gap[QUEUED] + gap[STOLEN] + gap[COLLECTING], call[QUEUED] + call[STOLEN],
                        gap[ASLEEP]};
    off_cpu_release(&s->off_cpu, &s->interval.usage);
    return lost;
}

/* Returns whether it has an outlier. */
static bool add_timed_row(struct thread *t, const struct row *row, uint32_t samples) {
    struct summary *s = t->summary;
    struct interval *interval = &s->interval;
    uint64_t end = most(s->time, row->end ? row->end : row->start);
    if (unlikely(end >= interval->closes_at)) interval_turn(t, end);
    struct split split = split_row(s, row, end);
    bool is_poll = row->count && site_kinds[row->site % SITE_NUMBERS] != SITE_FILE;
    bool spins_on = unlikely(s->polls) && s->state && (is_poll || row->site == s->site) &&
                    (s->polls >= SPIN_POLLS || split.gap <= ticks_of_us(SPIN_GAP_US));
    if (spins_on) split.call += split.gap, split.gap = 0, split.call_from = s->time;

    struct lost lost = {0};
    if (unlikely(s->next_sample != samples)) take_samples(t, samples, end, split.call_from);
    if (unlikely(s->off_cpu.holds_any)) lost = place_off_cpu(s, &split);
    uint64_t own_gap = elapsed(lost.in_gap, split.gap),
             own_call = elapsed(lost.in_call, split.call);
    interval->untimed += end - s->time - split.gap - split.call;
    s->time = end, s->time_is_exact = row->end, s->is_stalled = false;
    s->polls = is_poll ? row->count : 0;
    if (spins_on) {
        s->state->calls.ticks += own_call;
        return false;
    }

    uint32_t before = s->site;
    struct state *state = s->state = count_row(s, row, split.is_stalled ? STALLED_SIZES : 0);
    /* A stall is a state apart, so that it is not taken for a sample of the untimed pieces. */
    if (unlikely(split.is_stalled)) {
        state->gaps.seen = state->calls.seen = COLD_REPEATS;
        state->gaps.usual = state->calls.usual = 0;
    }
    bool has_outlier = false;
    if (split.gap_is_known) {
        uint64_t usual = state->gaps.usual;
        state->asleep += lost.asleep;
        if (state->gaps.seen >= COLD_REPEATS) interval->late += elapsed(usual, own_gap);
        if ((has_outlier = add_piece(&state->gaps, split.gap, own_gap)))
            add_outlier(interval,
                        (struct outlier){split.call_from, before, s->site, split.gap, usual});
    }
    uint64_t usual = state->calls.usual;
    if (split.call_is_known && unlikely(add_piece(&state->calls, split.call, own_call))) {
        add_outlier(interval, (struct outlier){end, 0, s->site, split.call, usual});
        has_outlier = true;
    }
    return has_outlier;
}

/* The time before which a timed row needs no more than adding up. 0 if the next one needs more. */
static uint64_t plain_until(const struct thread *t, uint32_t samples) {
    const struct summary *s = t->summary;
    if (s->polls || s->is_stalled || s->off_cpu.holds_any) return 0;
    if (s->next_sample == samples) return s->interval.closes_at;
    return least(s->interval.closes_at, t->sampler.ring[s->next_sample % SAMPLE_ROWS][SAMPLE_time]);
}

/* Nearly all rows are brief MPI calls in known states. This adds up a run of those as the general
 * code would, at a part of the cost. Returns the first row that it leaves. */
static const struct row *add_plain_rows(struct summary *s, const struct row *row,
                                        const struct row *stop, uint64_t until,
                                        struct batch *batch) {
    uint64_t time = s->time, brief = ticks_of_us(OUTLIER_US), context = s->context;
    uint64_t tiny = ticks_of_us(TINY_US), late = 0, calls = 0, untimed = 0;
    uint32_t site = s->site, size = s->size;
    bool is_exact = s->time_is_exact;
    for (; row < stop; row++) {
        uint32_t next_site = row->site % SITE_NUMBERS, next_size = size_class(row->bytes);
        if (!next_site) continue;
        uint64_t key = key_of(site, next_site, size << SIZE_CLASS_BITS | next_size, context);
        size_t at = spread(key, STATE_BITS);
        struct state *state = &s->states[s->places[at]];
        if (unlikely(state->key != key))
            state = &s->states[s->places[(at + 1) % LENGTH(s->places)]];
        if (unlikely(state->key != key || !state->is_plain || row->count)) break;
        uint64_t start = row->start, end = row->end;
        if (start | end) {
            if (unlikely(!is_exact || start < time || end < start || end >= until)) break;
            if (unlikely(end - time >= brief)) break;
            if (end - time < tiny) {
                state->gaps.ticks += start - time, state->gaps.timed++;
                state->calls.ticks += end - start, state->calls.timed++;
            } else {
                late += elapsed(state->gaps.usual, start - time);
                add_warm_piece(&state->gaps, start - time);
                add_warm_piece(&state->calls, end - start);
            }
            time = end;
        } else {
            if (unlikely(s->polls)) break;
            is_exact = false, untimed++;
        }
        state->count++, state->bytes += row->bytes;
        site = next_site, size = next_size, calls++;
    }
    s->time = time, s->time_is_exact = is_exact, s->site = site, s->size = size;
    s->interval.late += late;
    batch->calls += calls, batch->untimed += untimed;
    return row;
}

struct batch summary_add_rows(struct thread *t, const struct row *rows, uint32_t count,
                              uint32_t samples) {
    struct summary *s = t->summary;
    const struct row *row = rows, *stop = rows + count;
    /* The run begins after the first call, which is MPI_Init. */
    if (!s->time) {
        s->time = s->interval.from = row->end, s->time_is_exact = true;
        s->site = row++->site % SITE_NUMBERS;
    }
    struct batch batch = {.from = s->time, .calls = (uint64_t)(row - rows)};
    for (; (row = add_plain_rows(s, row, stop, plain_until(t, samples), &batch)) < stop; row++) {
        batch.calls++;
        batch.untimed += !row->start;
        if (row->start || row->end) {
            batch.has_outlier |= add_timed_row(t, row, samples);
        } else {
            count_row(s, row, 0);
            s->time_is_exact = false, s->polls = 0;
        }
    }
    batch.until = s->time;
    return batch;
}

void summary_add_samples(struct thread *t, uint32_t samples) {
    uint64_t open_since = peek(t->open_call.start);
    take_samples(t, samples, UINT64_MAX, open_since >= t->summary->time ? open_since : UINT64_MAX);
}
