/* The path that every recorded call takes: two clock reads and a row in the thread's own ring. */
#pragma once

#include "clock.h"
#include "escapes.h"
#include "governor.h"
#include "samples.h"
#include "sites.h"

#define RING_ROWS 1024
#define INNOCENT_BITS 8
#define FIRST_PEER 2 /* after "nobody" and "anybody" */

/* One call. docs/format.md gives the fields' meanings. A time is 0 if the governor left it out. */
struct row {
    uint64_t start, end, bytes;
    uint32_t site, object, peer, tag, request, count;
};

/* Calls that will share one row: failed polls, or small reads and writes. */
struct fold {
    struct row row;
    uint32_t untimed_polls, untimed_transfers; /* that may follow before the next timed one */
    uint32_t stride, timed_count;
    uint64_t period, inside;
    bool polls;
};

struct thread {
    struct row *ring; /* NULL in threads beyond the memory bound, which are only counted */
    uint32_t head, tail, number;
    uint64_t next_check, timed_calls;
    struct governor governor;
    struct group *last_group;
    word last_type;
    uint64_t last_type_bytes;
    struct row open_call; /* read by the writer, for the heartbeat */
    struct fold fold;
    uint32_t small_transfers; /* in a row on one file */
    bool was_interrupted;     /* a call was given up (escapes.h), and may yet go on */

    void *scratch;
    size_t scratch_size;
    int held_capacity;
    uint64_t status[4];

    /* By a hash of the piece: how long it has lately taken with the thread on its core. */
    uint32_t innocent[1 << INNOCENT_BITS];
    struct summary *summary;
    uint64_t lost_rows, missing_ticks, untimed_calls, upkeep_ticks, last_upkeep;
    uint64_t counts[OPERATIONS];
    struct sampler sampler;
    /* For the writer's looks at it: */
    int id, core;
    bool is_polling, uses_torch, is_in_python_call;
    word call_address, python_state;
    uint64_t page_faults, held_up_ns;
    struct thread *next;
};

struct local {
    struct thread *thread;
    /* Where on the stack the recorded call in progress is, or 0. Its inner calls, and those of a
     * signal handler that interrupts it, are not recorded. */
    word call;
};

#define NEVER_RECORDED UINTPTR_MAX
#define STACK_PLACE ((word)__builtin_dwarf_cfa())

extern __thread struct local local;
extern bool recording;
/* The core on which the first thread was last sampled. */
extern int recent_cpu;

struct thread *thread_start(void);
bool thread_resize_scratch(struct thread *t, size_t size);
void thread_drain(struct thread *t);
/* Makes a row of the fold. It ended by `limit`, or by now if that is 0. */
void fold_close(struct thread *t, uint64_t limit);
/* Samples the thread if that is due, and returns the time afterwards. The others may first look at
 * the gap or the call that has just ended, and save themselves the system call. */
uint64_t check_up(struct thread *t, uint64_t time);
uint64_t check_gap(struct thread *t, uint32_t site, uint64_t time);
void check_call(struct thread *t, uint32_t site, uint64_t start, uint64_t end);
uint32_t new_object_number(void);

INLINE bool is_nested(void) { return unlikely(local.call) && !call_was_left(STACK_PLACE); }

INLINE void occupy(void) {
    local.call = STACK_PLACE;
    /* A signal handler that does IO must find this set before anything else changes. */
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

INLINE void leave(void) {
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    local.call = 0;
}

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

INLINE void emit(struct thread *t, const struct row *row) {
    if (unlikely(!t->ring)) return;
    uint32_t head = t->head;
    /* Field by field: wide loads of what was just stored in narrow parts would stall. */
    struct row *slot = &t->ring[head % RING_ROWS];
    poke(slot->start, row->start), poke(slot->end, row->end), poke(slot->bytes, row->bytes);
    poke(slot->site, row->site), poke(slot->object, row->object), poke(slot->peer, row->peer);
    poke(slot->tag, row->tag), poke(slot->request, row->request), poke(slot->count, row->count);
    release(t->head, ++head);
    if (unlikely(head - acquire(t->tail) >= RING_ROWS)) thread_drain(t);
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
