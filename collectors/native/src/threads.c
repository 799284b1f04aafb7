#include "threads.h"

#include <errno.h>
#include <pthread.h>

#include "hooks.h"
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
    for (int op = 0; op < OPERATIONS; op++) sum->counts[op] += t->counts[op];
    sum->audits += t->audits;
    sum->audited_ticks += t->audited_ticks;
    sum->upkeep_ticks += t->upkeep_ticks;
}

static void thread_end(void *data) {
    struct thread *t = data;
    if (!recording) return;
    local = (struct local){NULL, true};
    if (t->fold.row.count) fold_close(t, now());
    queue_lock();
    table_add_calls(t);
    table_add_samples(t);
    add_totals(&ended, t);
    struct thread **link = &threads;
    while (*link != t) link = &(*link)->next;
    *link = t->next;
    ring_count -= t->ring != NULL;
    queue_unlock();
    if (t->ring) sampler_stop(&t->sampler);
    thread_resize_scratch(t, 0);
    deallocate(t->ring, RING_BYTES);
    deallocate(t, sizeof *t);
    local.busy = false;
}

bool threads_start(void) { return !pthread_key_create(&exit_key, thread_end); }

struct thread *thread_start(void) {
    int saved = errno;
    struct thread *t = allocate(sizeof *t);
    if (t) {
        queue_lock();
        if (ring_count < MAX_RINGS) t->ring = allocate(RING_BYTES);
        ring_count += t->ring != NULL;
        untimed_threads += !t->ring;
        t->number = thread_count++;
        t->next = threads;
        threads = t;
        queue_unlock();
        t->until_audit = AUDIT_EVERY / 8;
        t->next_check = t->ring ? 0 : UINT64_MAX;
        if (t->ring) sampler_start(&t->sampler);
        pthread_setspecific(exit_key, t);
    }
    errno = saved;
    return local.thread = t;
}

bool thread_resize_scratch(struct thread *t, size_t size) {
    size_t growth = size - t->scratch_size;
    bool allowed = __atomic_add_fetch(&scratch_bytes, growth, __ATOMIC_RELAXED) <= MAX_SCRATCH;
    void *scratch = size && allowed ? allocate(size) : NULL;
    if (size && !scratch) {
        __atomic_sub_fetch(&scratch_bytes, growth, __ATOMIC_RELAXED);
        return false;
    }
    deallocate(t->scratch, t->scratch_size);
    t->scratch = scratch;
    t->scratch_size = size;
    return true;
}

/* The share of a stretch of bookkeeping that was ours, and not a preemption's. */
static uint64_t own_ticks(uint64_t ticks) {
    return ticks < ticks_of_us(PREEMPTED_US) ? ticks : ticks_of_us(PREEMPTED_US);
}

void thread_drain(struct thread *t) {
    int saved = errno;
    uint64_t start = now();
    queue_lock();
    table_add_calls(t);
    if (t->sampler.head - t->sampler.tail > SAMPLE_ROWS / 2) table_add_samples(t);
    queue_unlock();
    t->upkeep_ticks += own_ticks(now() - start);
    errno = saved;
}

uint64_t check_up(struct thread *t, uint64_t time) {
    int saved = errno;
    hooks_catch_up();
    /* The scheduler often takes the core during our system calls, so look again if it did. */
    for (int round = 0; round < 2; round++) {
        uint64_t start = time;
        sampler_check(&t->sampler, time);
        if (t->sampler.head - acquire(t->sampler.tail) == SAMPLE_ROWS) thread_drain(t);
        time = now();
        t->upkeep_ticks += own_ticks(time - start);
        if (time - start < ticks_of_us(PREEMPTED_US)) break;
    }
    if (!t->number) recent_cpu = t->sampler.cpu;
    bool disturbed = time - t->sampler.left_core_at < ticks_of_us(DISTURBED_US);
    t->next_check = time + ticks_of_us(disturbed ? DISTURBED_CHECK_US : CHECK_US);
    errno = saved;
    return time;
}

void finish_audit(struct thread *t, uint64_t end) {
    /* Each of the two stretches holds one clock read, as an unaudited call has two. */
    uint64_t ticks = t->audit_ticks - 1 + now() - end;
    if (ticks < ticks_of_us(PREEMPTED_US) / 20) t->audited_ticks += ticks, t->audits++;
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

int threads_recent_cpu(void) { return recent_cpu; }

void threads_report(struct note *note) {
    static struct thread sum;
    int open_calls = 0;
    note_format(note, ",\"open_calls\":[");
    queue_lock();
    sum = ended;
    for (struct thread *t = threads; t; t = t->next) {
        struct row call = t->open_call;
        add_totals(&sum, t);
        if (call.site && open_calls < MAX_REPORTED_CALLS)
            note_format(note, "%s[%u,%u,%lu,%u,%u,%u]", open_calls++ ? "," : "", t->number,
                        call.site, call.start, call.object, call.peer, call.tag);
    }
    queue_unlock();
    note_format(note, "],\"counts\":[");
    for (int op = 0, listed = 0; op < OPERATIONS; op++)
        if (sum.counts[op])
            note_format(note, "%s[%d,%lu]", listed++ ? "," : "", op, sum.counts[op]);
    note_format(note, "],\"call_ns\":%lu,\"upkeep_ns\":%lu,\"untimed_threads\":%u",
                sum.audits ? ns_of_ticks(sum.audited_ticks) / sum.audits : 0,
                ns_of_ticks(sum.upkeep_ticks), untimed_threads);
}
