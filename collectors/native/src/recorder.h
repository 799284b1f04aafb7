/* The path that every recorded call takes: two clock reads and a row in the thread's own ring. */
#pragma once

#include "clock.h"
#include "escapes.h"
#include "samples.h"
#include "sites.h"

#define RING_ROWS 1024
#define FIRST_PEER 2 /* after "nobody" and "anybody" */
#define AUDIT_EVERY 251

/* One call. docs/format.md gives the fields' meanings. */
struct row {
    uint64_t start, end, bytes;
    uint32_t site, object, peer, tag, request, count;
};

/* Calls that will share one row: failed polls, or small reads and writes. */
struct fold {
    struct row row;
    uint32_t untimed, stride, timed_count;
    uint64_t period, inside;
    bool polls;
};

struct thread {
    struct row *ring; /* NULL in threads beyond the memory bound, which are only counted */
    uint32_t head, tail, number, until_audit;
    uint64_t next_check, audit_ticks;
    struct group *last_group;
    struct row open_call; /* read by the writer, for the heartbeat */
    struct fold fold;
    bool was_interrupted; /* a call was given up (escapes.h), and may yet go on */

    void *scratch;
    size_t scratch_size;
    int held_capacity;
    uint64_t status[4];

    uint64_t packed_until, lost_rows, audits, audited_ticks, upkeep_ticks;
    uint64_t counts[OPERATIONS];
    struct sampler sampler;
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

struct thread *thread_start(void);
bool thread_resize_scratch(struct thread *t, size_t size);
void thread_drain(struct thread *t);
void fold_close(struct thread *t, uint64_t limit);
uint64_t check_up(struct thread *t, uint64_t time);
void finish_audit(struct thread *t, uint64_t end);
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
    t->ring[head % RING_ROWS] = *row;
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
    row->start = now();
    if (unlikely(row->start >= t->next_check)) row->start = check_up(t, row->start);
    show_open_call(t, row);
}

INLINE void call_begin(struct thread *t, enum operation op, void *from, struct row *row) {
    /* Now and then the bookkeeping is timed in place, for the overhead that reports state. */
    uint64_t entered = unlikely(!t->until_audit--) ? now() : 0;
    row->site = site_number(op, from);
    if (unlikely(t->fold.row.count)) fold_close(t, now());
    if (unlikely(entered)) t->audit_ticks = now() - entered + 1;
    call_open(t, row);
}

INLINE void call_end(struct thread *t, const struct row *row) {
    poke(t->open_call.site, 0);
    if (unlikely(t->audit_ticks)) finish_audit(t, row->end);
    if (unlikely(row->end >= t->next_check)) check_up(t, row->end);
    leave();
}
