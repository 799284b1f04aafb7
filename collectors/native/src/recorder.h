/* The path that every recorded call takes: two clock reads and a row in the thread's own ring. */
#pragma once

#include "clock.h"
#include "escapes.h"
#include "governor.h"
#include "ring.h"
#include "sites.h"
#include "thread_state.h"
#include "threads.h"
#include "upkeep.h"

INLINE bool is_nested(void) { return unlikely(local.call) && !call_was_left(STACK_PLACE); }

/* Counts a call and returns the thread, or NULL if the call is to pass unrecorded. */
INLINE struct thread *enter(enum operation op) {
    if (unlikely(is_nested() || !acquire(recording))) return NULL;
    occupy();
    struct thread *t = local.thread;
    if (unlikely(!t) && !(t = thread_start())) {
        leave();
        return NULL;
    }
    poke(t->counts[op], t->counts[op] + 1);
    return t;
}

/* A further message or request of the same call. */
INLINE struct row part_of(const struct row *row) {
    return (struct row){
        .start = row->end, .end = row->end, .object = row->object, .request = row->request};
}

INLINE void show_open_call(struct thread *t, const struct row *row) {
    poke(t->open_call.start, row->start);
    poke(t->open_call.site, row->site);
    poke(t->open_call.object, row->object);
    poke(t->open_call.peer, row->peer);
    poke(t->open_call.tag, row->tag);
}

INLINE void call_open(struct thread *t, struct row *row) {
    poke(t->timed_calls, t->timed_calls + 1);
    if (unlikely(peek(t->governor.is_on))) governor_count_timed(&t->governor, row->site);
    row->start = now();
    if (unlikely(row->start >= t->next_check)) row->start = check_gap(t, row->site, row->start);
    show_open_call(t, row);
}

INLINE void call_begin_at(struct thread *t, struct row *row) {
    if (unlikely(t->fold.row.count)) fold_close(t, 0);
    if (governor_skips(&t->governor, row->site))
        show_open_call(t, row);
    else
        call_open(t, row);
}

INLINE void call_begin(struct thread *t, enum operation op, void *from, struct row *row) {
    row->site = site_number(op, from);
    call_begin_at(t, row);
}

/* The last untimed call has its end timed, so that the gap after it is known. */
INLINE void call_returned(struct thread *t, struct row *row) {
    row->end = row->start || !peek(t->governor.skips) ? now() : 0;
}

INLINE void call_end(struct thread *t, const struct row *row) {
    poke(t->open_call.site, 0);
    if (unlikely(row->end > t->next_check)) check_call(t, row->site, row->start, row->end);
    leave();
}

/* The edge of a section, in a call that has been entered. */
INLINE void record_mark(struct thread *t, uint32_t site, double work) {
    /* A float's bits keep both fractions and huge amounts in four bytes. */
    union {
        float amount;
        uint32_t bits;
    } declared = {work > 0 && work < 1e38 ? (float)work : 0};
    struct row row = {.site = site, .bytes = declared.bits};
    call_begin_at(t, &row);
    row.end = row.start;
    emit(t, &row);
    call_end(t, &row);
}
