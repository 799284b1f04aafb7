#include "drain.h"

#include "intervals.h"
#include "tables.h"

#define RATE_EVERY_US 30000

static struct stores *stores_of(const struct thread *t) { return (struct stores *)t->ring; }

static void count_as_lost(struct thread *t, uint64_t rows) {
    t->lost_rows += rows;
    budget_count_dropped_rows((int64_t)rows);
}

/* A call that returned after it was abandoned overlaps the calls that were recorded meanwhile. */
static void put_in_order(struct row *rows, uint32_t count, uint64_t free_from) {
    for (struct row *row = rows; row < rows + count; row++) {
        /* A fold is always timed, so one without times was being cleared when the jump came. */
        if (row->start || row->count) row->start = free_from = most(row->start, free_from);
        /* The thread itself may be reading the end of its last row. */
        if (row->end || row->count) poke(row->end, free_from = most(row->end, free_from));
    }
}

static uint64_t take_rows(struct thread *t, struct row *rows, uint32_t count, uint32_t samples) {
    struct stores *stores = stores_of(t);
    if (peek(t->was_interrupted)) put_in_order(rows, count, t->summary->time);
    bool follows_untimed = !t->summary->time_is_exact && !rows->site;
    struct batch batch = summary_add_rows(t, rows, count, samples);
    t->untimed_calls += batch.untimed;
    detail_watch(&stores->pace, batch.calls, batch.until - batch.from, batch.has_outlier);
    if (!batch.untimed && !follows_untimed && table_add_calls(t, rows, count, detail_account())) {
        stores->recent.count = 0;
    } else {
        count_as_lost(t, count);
        t->missing_ticks += batch.until - batch.from;
        recent_add(&stores->recent, rows, count, batch.until);
        detail_note_gap();
    }
    return batch.calls;
}

static void govern(struct thread *t, uint64_t calls) {
    uint64_t time = now();
    bool is_on = governor_add_calls(&t->governor, calls, time) && !detail_wants_times();
    if (is_on && time - t->summary->rated_at > ticks_of_us(RATE_EVERY_US)) {
        states_rate_sites(t->summary);
        t->summary->rated_at = time;
    }
    poke(t->governor.is_on, is_on);
    if (!is_on) poke(t->governor.skips, 0);
}

void drain(struct thread *t, bool all_samples) {
    if (!t->ring) return;
    uint32_t samples = acquire(t->sampler.head), head = acquire(t->head);
    /* A jump out of a signal handler can leave a ring overfull, or its head set back. */
    if (head - t->tail > RING_ROWS) {
        uint32_t excess = (int32_t)(head - t->tail) > 0 ? head - t->tail - RING_ROWS : 0;
        count_as_lost(t, excess);
        release(t->tail, excess ? head - RING_ROWS : head);
    }
    uint64_t calls = 0;
    while (t->tail != head) {
        uint32_t first = t->tail % RING_ROWS;
        uint32_t count = (uint32_t)least(head - t->tail, RING_ROWS - first);
        calls += take_rows(t, t->ring + first, count, samples);
        release(t->tail, t->tail + count);
    }
    summary_add_samples(t, samples);
    if (all_samples || samples - t->sampler.tail > SAMPLE_ROWS / 2)
        table_add_samples(t, samples, detail_account());
    govern(t, calls);
}

void drain_from_outside(struct thread *t, uint64_t time, bool ends_interval) {
    struct summary *summary = t->summary;
    if (!summary) return;
    drain(t, true);
    if (ends_interval || time >= summary->interval.closes_at) interval_turn(t, time);
    /* The thread will read the clock as soon as it moves, which shows where the time went. */
    if (peek(t->governor.is_on) && elapsed(summary->time, time) > ticks_of_us(STALL_US)) {
        summary->is_stalled = true;
        poke(t->governor.skips, 0);
    }
}

void drain_at_end(struct thread *t) {
    if (!t->ring) return;
    drain(t, true);
    intervals_end(t);
    /* A program may start any number of threads, so only the first one's last calls are written. */
    uint32_t count = RECENT_ROWS;
    const struct row *rows = recent_rows(&stores_of(t)->recent, &count);
    if (t->number || !count) return;
    t->lost_rows -= count;
    if (table_add_calls(t, rows, count, ACCOUNT_NOTES)) {
        budget_count_dropped_rows(-(int64_t)count);
        stores_of(t)->recent.count = 0;
    } else {
        t->lost_rows += count;
    }
}

bool drain_recent(const struct thread *t, uint32_t count, uint8_t **chunks, const uint8_t *stop) {
    const struct row *rows = t->ring ? recent_rows(&stores_of(t)->recent, &count) : NULL;
    if (!rows || !count) return true;
    size_t size = table_pack_calls(t, rows, count, *chunks, (size_t)(stop - *chunks));
    *chunks += size;
    return size;
}
