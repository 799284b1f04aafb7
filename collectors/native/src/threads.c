#include "threads.h"

#include <errno.h>

#include "loader.h"
#include "lock.h"
#include "queue.h"
#include "recorder.h"
#include "system.h"
#include "tables.h"

/* With the queue, these keep a rank's memory under 16 MB. */
#define MAX_RINGS 64
#define MAX_SCRATCH (2u << 20)
#define RING_BYTES (RING_ROWS * sizeof(struct row))
#define MAX_REPORTED_CALLS 32

/* Checks are closer together while the thread keeps losing its core, to place each loss well. */
#define CHECK_US 2500
#define DISTURBED_CHECK_US 800
#define DISTURBED_US 20000
/* Bookkeeping that took longer than this was preempted. */
#define PREEMPTED_US 100

__thread struct local local;
bool recording;

/* Guarded by the queue's lock. */
static struct thread *threads, ended;
static uint32_t thread_count, ring_count, untimed_threads;
static size_t scratch_bytes;

static pthread_key_t exit_key;
static int recent_cpu;

uint32_t new_object_number(void) {
    static uint32_t count;
    return __atomic_add_fetch(&count, 1, __ATOMIC_RELAXED);
}

static void add_totals(struct thread *sum, const struct thread *t) {
    for (int op = 0; op < OPERATIONS; op++) sum->counts[op] += peek(t->counts[op]);
    sum->audits += peek(t->audits);
    sum->audited_ticks += peek(t->audited_ticks);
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
    if (t->fold.row.count) fold_close(t, now());
    queue_lock();
    table_add_calls(t);
    table_add_samples(t);
    add_totals(&ended, t);
    struct thread **link = &threads;
    while (*link != t) link = &(*link)->next;
    *link = t->next;
    ring_count -= t->ring != NULL;
    if (t->ring) sampler_stop(&t->sampler);
    thread_resize_scratch(t, 0);
    deallocate(t->ring, RING_BYTES);
    deallocate(t, sizeof *t);
    queue_unlock();
}

bool threads_start(void) { return !thread_calls.create_key(&exit_key, thread_end); }

struct thread *threads_find(uint32_t number) {
    struct thread *t = threads;
    while (t && t->number != number) t = t->next;
    return t;
}

struct thread *thread_start(void) {
    int saved = errno;
    lock_take();
    struct thread *t = local.thread;
    if (!t && (t = local.thread = allocate(sizeof *t))) {
        if (ring_count < MAX_RINGS) t->ring = allocate(RING_BYTES);
        ring_count += t->ring != NULL;
        untimed_threads += !t->ring;
        t->number = thread_count++;
        t->until_audit = AUDIT_EVERY / 8;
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
        /* MPI may still write statuses there, for a call that was given up too early. */
        if (!size || !t->was_interrupted) deallocate(t->scratch, t->scratch_size);
        t->scratch = scratch;
        t->scratch_size = size;
        scratch_bytes = total;
    }
    lock_drop();
    errno = saved;
    return scratch || !size;
}

/* Adds the share of a stretch of bookkeeping that was ours, and not a preemption's. */
static void add_upkeep(struct thread *t, uint64_t ticks) {
    uint64_t most = ticks_of_us(PREEMPTED_US);
    poke(t->upkeep_ticks, t->upkeep_ticks + (ticks < most ? ticks : most));
}

void thread_drain(struct thread *t) {
    int saved = errno;
    uint64_t start = now();
    queue_lock();
    table_add_calls(t);
    if (t->sampler.head - t->sampler.tail > SAMPLE_ROWS / 2) table_add_samples(t);
    queue_unlock();
    add_upkeep(t, now() - start);
    errno = saved;
}

uint64_t check_up(struct thread *t, uint64_t time) {
    int saved = errno;
    /* The scheduler often takes the core during our system calls, so look again if it did. */
    for (int round = 0; round < 2; round++) {
        uint64_t start = time;
        sampler_check(&t->sampler, time);
        if (t->sampler.head - acquire(t->sampler.tail) >= SAMPLE_ROWS) thread_drain(t);
        time = now();
        add_upkeep(t, time - start);
        if (time - start < ticks_of_us(PREEMPTED_US)) break;
    }
    if (!t->number) poke(recent_cpu, t->sampler.cpu);
    bool disturbed = time - t->sampler.left_core_at < ticks_of_us(DISTURBED_US);
    t->next_check = time + ticks_of_us(disturbed ? DISTURBED_CHECK_US : CHECK_US);
    errno = saved;
    return time;
}

void finish_audit(struct thread *t, uint64_t end) {
    /* Each of the two stretches holds one clock read, as an unaudited call has two. */
    uint64_t ticks = t->audit_ticks - 1 + now() - end;
    if (ticks < ticks_of_us(PREEMPTED_US) / 20) {
        poke(t->audited_ticks, t->audited_ticks + ticks);
        poke(t->audits, t->audits + 1);
    }
    t->audit_ticks = 0;
    t->until_audit = AUDIT_EVERY - 1;
}

void threads_drain(void) {
    queue_lock();
    for (struct thread *t = threads; t; t = t->next) {
        table_add_calls(t);
        table_add_samples(t);
    }
    queue_unlock();
}

int threads_recent_cpu(void) { return peek(recent_cpu); }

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
    note_format(note, "],\"call_ns\":%lu,\"upkeep_ns\":%lu,\"untimed_threads\":%u",
                sum.audits ? ns_of_ticks(sum.audited_ticks) / sum.audits : 0,
                ns_of_ticks(sum.upkeep_ticks), untimed);
}
