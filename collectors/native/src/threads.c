#include "threads.h"

#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "drain.h"
#include "loader.h"
#include "lock.h"
#include "queue.h"
#include "ring.h"
#include "system.h"
#include "tables.h"

/* With the queue, these keep a rank's memory under 20 MB. */
#define MAX_RINGS 64
#define MAX_SCRATCH (2u << 20)
#define MAX_REPORTED_CALLS 32
#define DRIVER_FACTOR 50
#define DRIVER_TURNS 32

/* Guarded by the queue's lock. */
static struct thread *threads, ended;
static uint32_t thread_count, ring_count, untimed_threads;
static size_t scratch_bytes;

static pthread_key_t exit_key;

static void add_totals(struct thread *sum, const struct thread *t) {
    for (int op = 0; op < OPERATIONS; op++) sum->counts[op] += peek(t->counts[op]);
    sum->timed_calls += peek(t->timed_calls);
    sum->untimed_calls += t->untimed_calls;
    sum->missing_ticks = most(sum->missing_ticks, t->missing_ticks);
    sum->upkeep_ticks += peek(t->upkeep_ticks);
}

static void thread_end(void *data) {
    static __thread bool postponed;
    struct thread *t = data;
    if (!acquire(recording)) return;
    /* Other keys' destructors may still make calls, so this one waits for the next round. */
    if (!postponed) {
        postponed = true;
        if (!thread_calls.set_key(exit_key, t)) return;
    }
    local.call = NEVER_RECORDED;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    local.thread = NULL;
    if (t->fold.row.count) fold_close(t, 0);
    queue_lock();
    drain_at_end(t);
    add_totals(&ended, t);
    struct thread **link = &threads;
    while (*link != t) link = &(*link)->next;
    *link = t->next;
    ring_count -= t->ring != NULL;
    if (t->ring) sampler_stop(&t->sampler);
    thread_resize_scratch(t, 0);
    deallocate(t->ring, sizeof(struct stores));
    deallocate(t, sizeof *t);
    queue_unlock();
}

bool threads_start(void) { return !thread_calls.create_key(&exit_key, thread_end); }

static struct thread *threads_find(uint32_t number) {
    struct thread *t = threads;
    while (t && t->number != number) t = t->next;
    return t;
}

/* Loggers and loaders make many file calls, and do not run the main loop. */
static uint64_t leading_calls(const struct thread *t) {
    uint64_t calls = 0;
    for (int op = 0; op < OPERATIONS; op++)
        if (op < OP_open || op > OP_fflush) calls += peek(t->counts[op]);
    return calls;
}

/* The first thread, unless another one makes nearly all the calls. */
static struct thread *choose_driver(void) {
    struct thread *busiest = NULL, *first = threads_find(0);
    uint64_t most_calls = 0;
    for (struct thread *t = threads; t; t = t->next) {
        uint64_t calls = t->ring ? leading_calls(t) : 0;
        if (calls > most_calls) busiest = t, most_calls = calls;
    }
    return first && leading_calls(first) * DRIVER_FACTOR >= most_calls ? first : busiest;
}

struct driver threads_driver(void) {
    static uint32_t number, turns;
    struct driver driver = {0};
    lock_take();
    struct thread *t = threads_find(number);
    if (!t || ++turns % DRIVER_TURNS == 0) t = choose_driver();
    if (t) {
        number = t->number;
        driver = (struct driver){.id = t->id,
                                 .core = peek(t->core),
                                 .rows = acquire(t->head),
                                 .sensor_rows = peek(t->sensor_rows),
                                 .is_polling = peek(t->is_polling),
                                 .uses_torch = peek(t->uses_torch),
                                 .held_up_ns = peek(t->held_up_ns),
                                 .page_faults = peek(t->page_faults),
                                 .call_address = t->call_address,
                                 .python_state = peek(t->python_state)};
        driver.is_in_python_call = peek(t->is_in_python_call) && peek(t->open_call.site);
    }
    lock_drop();
    return driver;
}

struct thread *thread_start(void) {
    int saved = errno;
    lock_take();
    struct thread *t = local.thread;
    if (!t && (t = local.thread = allocate(sizeof *t))) {
        struct stores *stores = ring_count < MAX_RINGS ? allocate(sizeof *stores) : NULL;
        if (stores) t->ring = stores->ring, t->summary = &stores->summary;
        ring_count += t->ring != NULL;
        untimed_threads += !t->ring;
        t->number = thread_count++;
        t->id = (int)syscall(SYS_gettid), t->call_address = (word)&local.call;
        t->next_check = t->ring ? 0 : UINT64_MAX;
        if (t->ring) sampler_start(&t->sampler);
        t->next = threads;
        threads = t;
        thread_calls.set_key(exit_key, t);
    }
    lock_drop();
    errno = saved;
    return t;
}

bool thread_resize_scratch(struct thread *t, size_t size) {
    int saved = errno;
    lock_take();
    size_t total = scratch_bytes + size - t->scratch_size;
    void *scratch = size && total <= MAX_SCRATCH ? allocate(size) : NULL;
    if (scratch || !size) {
        /* MPI may still write statuses there, for a call that was abandoned too early. */
        if (!size || !t->was_interrupted) deallocate(t->scratch, t->scratch_size);
        t->scratch = scratch;
        t->scratch_size = size;
        scratch_bytes = total;
    }
    lock_drop();
    errno = saved;
    return scratch || !size;
}

void threads_drain(enum draining how) {
    queue_lock();
    uint64_t time = now();
    for (struct thread *t = threads; t; t = t->next) {
        if (how == DRAIN_LAST)
            drain_at_end(t);
        else
            drain_from_outside(t, time, how == DRAIN_ALL);
    }
    queue_unlock();
}

bool threads_discard_table(const uint8_t *payload) {
    struct table_header header;
    memcpy(&header, payload, sizeof header);
    if (header.table == TABLE_CLOCK) return false;
    struct thread *t = threads_find(header.thread);
    uint64_t lost = (uint64_t)header.rows + header.lost_rows;
    if (header.table == TABLE_CALLS) budget_count_dropped_rows(header.rows);
    if (header.table == TABLE_CALLS && t) t->lost_rows += lost;
    if (header.table == TABLE_SAMPLES && t) t->sampler.lost_rows += lost;
    return true;
}

size_t threads_pack_recent(uint8_t *chunks, size_t room) {
    uint8_t *at = chunks;
    queue_lock();
    bool all_fit = false;
    for (uint32_t rows = RECENT_ROWS; rows && !all_fit; rows /= 2) {
        at = chunks, all_fit = true;
        for (struct thread *t = threads; t; t = t->next)
            all_fit &= drain_recent(t, rows, &at, chunks + room);
    }
    queue_unlock();
    return (size_t)(at - chunks);
}

void threads_report(struct note *note) {
    static struct thread sum;
    int open_calls = 0;
    note_format(note, ",\"open_calls\":[");
    queue_lock();
    sum = ended;
    for (struct thread *t = threads; t; t = t->next) {
        struct row call = {.site = peek(t->open_call.site),
                           .start = peek(t->open_call.start),
                           .object = peek(t->open_call.object),
                           .peer = peek(t->open_call.peer),
                           .tag = peek(t->open_call.tag)};
        add_totals(&sum, t);
        if (!call.start && t->summary) call.start = t->summary->time;
        if (call.site && open_calls < MAX_REPORTED_CALLS)
            note_format(note, "%s[%u,%u,%lu,%u,%u,%u]", open_calls++ ? "," : "", t->number,
                        call.site, call.start, call.object, call.peer, call.tag);
    }
    uint32_t untimed = untimed_threads;
    queue_unlock();
    note_format(note, "],\"counts\":[");
    for (int op = 0, listed = 0; op < OPERATIONS; op++)
        if (sum.counts[op])
            note_format(note, "%s[%d,%lu]", listed++ ? "," : "", op, sum.counts[op]);
    note_format(note, "],\"clock_ns\":%lu,\"upkeep_ns\":%lu,\"untimed_threads\":%u",
                clock_cost_ns(), ns_of_ticks(sum.upkeep_ticks), untimed);
    note_format(note, ",\"timed_calls\":%lu,\"untimed_calls\":%lu,\"missing_ns\":%lu",
                sum.timed_calls, sum.untimed_calls, ns_of_ticks(sum.missing_ticks));
}
