#include "writer.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "budget.h"
#include "depth.h"
#include "descriptors.h"
#include "detail.h"
#include "evidence.h"
#include "host.h"
#include "intervals.h"
#include "loader.h"
#include "output.h"
#include "queue.h"
#include "serial.h"
#include "share.h"
#include "tables.h"
#include "text.h"
#include "threads.h"

#define FORMAT_VERSION 2
#define SLOT_BYTES 8192
#define TICK_NS 500000000u
#define HOST_EVERY_NS 1000000000u
#define FLUSH_TIMEOUT_NS 2000000000u
/* After a silence this long, the whole process had been stopped. */
#define FROZEN_NS 2500000000u

/* A sanitizer reports on the standard error of the thread at fault. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
#else
#define SANITIZED false
#endif

static struct {
    char magic[8];
    uint32_t version, slot_bytes;
    uint64_t slots[2][SLOT_BYTES / 8];
} head = {"\x89VAPRO\r\n", FORMAT_VERSION, SLOT_BYTES, {{0}}};

static char folder[PATH_MAX - 128];
static int own_rank;
static uint64_t length, frozen_from, frozen_until;
static int failure;
static uint32_t flushes_wanted, flushes_done;
static bool finishing, unanswered, counts_only;
static pid_t writer_process;
static pthread_t writer;
static uint32_t writer_state;

enum { STARTING, RUNNING, FAILED };

static void append(const void *data, size_t size) {
    if (!failure && size && !(failure = output_write(data, size, length))) length += size;
}

static void fit_budget(uint64_t share) {
    queue_lock();
    queue_shed(budget_fit(share, length ? length : sizeof head), threads_discard_table);
    queue_unlock();
}

static void create_file(void) {
    char host[65] = "", path[PATH_MAX];
    gethostname(host, sizeof host - 1);
    for (char *slash; (slash = strchr(host, '/'));) *slash = '_';
    /* Containers reuse both host names and process numbers. */
    uint32_t unique = (uint32_t)(mix(clock_origin.realtime_ns, (uint64_t)getpid()) >> 32);
    text_format(path, sizeof path, "%s/rank-%05d.%s.%08x.vapro", folder, own_rank, host, unique);
    output_start(path);
    uint64_t share = share_measure(0);
    if (share < COUNTS_ONLY_BYTES) failure = ENOSPC;
    counts_only = share <= COUNTS_ONLY_BYTES;
    fit_budget(share);
    append(&head, sizeof head);
    if (failure)
        warn("rank %d is not recorded: cannot write to %s: %s", own_rank, folder,
             error_text(failure));
}

/* The two slots are overwritten in turn. So one is always whole, and a full disk takes them. */
static void write_heartbeat(struct moment moment, bool complete) {
    static uint64_t beats;
    if (length < sizeof head) return;
    uint64_t *slot = head.slots[++beats % 2];
    struct chunk_header *header = (struct chunk_header *)slot;
    struct note note = {(char *)(header + 1), 0, SLOT_BYTES - sizeof *header};
    note_format(&note, "{\"beat\":%lu,\"time\":%lu,\"monotonic_ns\":%lu,\"length\":%lu", beats,
                moment.ticks, moment.monotonic_ns, length);
    note_format(&note, ",\"complete\":%s,\"writer_ns\":%lu", complete ? "true" : "false",
                clock_ns(CLOCK_THREAD_CPUTIME_ID) + output_cpu_ns());
    queue_lock();
    note_format(&note, ",\"dropped_rows\":%lu,\"over_budget\":%s,\"short_of_space\":%s",
                budget_dropped_rows(), budget_is_tight() ? "true" : "false",
                budget_is_short_of_space() ? "true" : "false");
    bool starved = counts_only && budget_dropped_rows();
    queue_unlock();
    if (failure || starved) note_field(&note, "error", error_text(failure ? failure : ENOSPC));
    if (frozen_until) note_format(&note, ",\"frozen\":[%lu,%lu]", frozen_from, frozen_until);
    threads_report(&note);
    evidence_report(&note);
    note_format(&note, "}");
    uint8_t *chunks = (uint8_t *)slot;
    size_t size = chunk_seal(header, note.used, CHUNK_HEARTBEAT);
    size += threads_pack_recent(chunks + size, SLOT_BYTES - size);
    /* An empty header ends the slot's chunks, and hides those of an earlier beat. */
    size_t end = least(size + sizeof *header, SLOT_BYTES);
    memset(chunks + size, 0, end - size);
    output_write(slot, end, (word)slot - (word)&head);
}

static void write_queue(void) {
    size_t size;
    queue_lock();
    bool is_due = !failure && budget_wants_measuring();
    queue_unlock();
    if (is_due) fit_budget(share_measure(length));
    const uint8_t *data = queue_take(&size);
    append(data, size);
}

static void add_moment(struct moment moment, enum account account) {
    uint64_t values[] = {moment.ticks, moment.monotonic_ns, moment.realtime_ns};
    table_add(&(struct rows){TABLE_CLOCK, 0, values, LENGTH(values), 1, 0}, account);
}

/* When only summaries are written, the time and the host's state are noted once an interval. */
static void add_readings(struct moment moment, bool is_asked) {
    static uint64_t last_slot;
    queue_lock();
    bool is_tight = budget_is_tight();
    uint64_t slot = moment.realtime_ns / intervals_width_ns();
    queue_unlock();
    if (is_tight && !is_asked && slot == last_slot) return;
    last_slot = slot;
    uint64_t values[HOST_WIDTH];
    host_read(values, moment.realtime_ns / HOST_EVERY_NS);
    enum account account = is_tight ? ACCOUNT_SUMMARIES : ACCOUNT_TIMELINE;
    queue_lock();
    add_moment(moment, account);
    table_add(&(struct rows){TABLE_HOST, 0, values, HOST_WIDTH, 1, 0}, account);
    queue_unlock();
}

/* Waits until a serial process has done enough to get a file. Returns false if it ends first. */
static bool await_work(void) {
    for (uint32_t woken = queue_wake_count(); serial_is_idle(); woken = queue_wake_count()) {
        uint32_t wanted = acquire(flushes_wanted);
        bool is_over = acquire(finishing) || host_process_is_over();
        if (is_over) release(unanswered, true);
        release(flushes_done, wanted);
        wake_waiters(&flushes_done);
        if (is_over) return false;
        queue_await_wake(woken, TICK_NS / 2);
    }
    return true;
}

/* Returns at the next tick, or when there is something to write. */
static void sample_until_woken(uint32_t woken) {
    uint64_t time = clock_ns(CLOCK_REALTIME), tick = time / TICK_NS;
    while (time / TICK_NS == tick && queue_wake_count() == woken) {
        uint64_t until = least(evidence_look(time), (tick + 1) * TICK_NS);
        queue_await_wake(woken, least(elapsed(clock_ns(CLOCK_REALTIME), until), TICK_NS));
        time = clock_ns(CLOCK_REALTIME);
    }
}

static void *run(void *unused) {
    uint64_t last_tick = 0, last_second = 0;
    struct moment before;
    local.call = NEVER_RECORDED;
    prctl(PR_SET_NAME, "vapro");
    bool is_private = descriptors_go_private();
    if (!await_work()) return unused;
    before = clock_moment();
    create_file();
    /* The job's standard error must close when the job closes it. */
    if (is_private && !SANITIZED) syscall(SYS_close, STDERR_FILENO);
    if (is_private) evidence_start();
    for (bool last = false; !last;) {
        uint32_t woken = queue_wake_count(), wanted = acquire(flushes_wanted);
        struct moment moment = clock_moment();
        /* Ticks follow the wall clock, so that all ranks are interrupted at the same moment. */
        uint64_t tick = moment.realtime_ns / TICK_NS, second = moment.realtime_ns / HOST_EVERY_NS;
        bool asked = wanted != flushes_done, full_round = asked || tick != last_tick;
        if (full_round) {
            last = asked && acquire(finishing);
            if (moment.monotonic_ns - before.monotonic_ns > FROZEN_NS)
                frozen_from = before.ticks, frozen_until = moment.ticks;
            if (asked || second != last_second) {
                last |= host_process_is_over();
                add_readings(moment, asked);
            }
            threads_drain(last ? DRAIN_LAST : asked ? DRAIN_ALL : DRAIN_DUE);
            queue_lock();
            clock_note(moment);
            detail_advance(moment.realtime_ns);
            queue_unlock();
            evidence_tick(asked);
        }
        write_queue();
        if (full_round) write_heartbeat(moment, last);
        if (full_round && !last) depth_poll(moment.monotonic_ns);
        last_tick = tick, last_second = second;
        if (full_round) before = clock_moment();
        if (last) output_stop();
        release(flushes_done, wanted);
        if (asked) wake_waiters(&flushes_done);
        if (!last) sample_until_woken(woken);
    }
    release(unanswered, true);
    return unused;
}

/* If the job's threads all end without an exit, its exit handlers run on the thread that ends last.
 * That must be one that has the job's descriptors, which the writer has not. */
static void *outlive_writer(void *unused) {
    local.call = NEVER_RECORDED;
    prctl(PR_SET_NAME, "vapro-exit");
    while (acquire(writer_state) == STARTING) wait_for_change(&writer_state, STARTING, TICK_NS);
    if (acquire(writer_state) == RUNNING) thread_calls.join(writer, NULL);
    return unused;
}

void writer_prepare(void) {
    writer_process = getpid();
    add_moment(clock_origin, ACCOUNT_NOTES);
}

bool writer_start(const char *directory, int rank) {
    pthread_t last;
    pthread_attr_t detached;
    sigset_t all, old;
    text_format(folder, sizeof folder, "%s", directory);
    own_rank = rank;
    host_start(rank);
    evidence_prepare();
    output_prepare();
    pthread_attr_init(&detached);
    pthread_attr_setdetachstate(&detached, PTHREAD_CREATE_DETACHED);
    /* The job's signals must go to the job's threads. */
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &old);
    bool running = !thread_calls.create(&last, &detached, outlive_writer, NULL) &&
                   !thread_calls.create(&writer, NULL, run, NULL);
    release(writer_state, running ? RUNNING : FAILED);
    wake_waiters(&writer_state);
    sigprocmask(SIG_SETMASK, &old, NULL);
    pthread_attr_destroy(&detached);
    return running;
}

size_t writer_header_bytes(void) { return sizeof head; }

void writer_flush(void) {
    if (getpid() != writer_process) return;
    int saved = errno;
    uint32_t wanted = __atomic_add_fetch(&flushes_wanted, 1, __ATOMIC_ACQ_REL), done;
    uint64_t deadline = clock_ns(CLOCK_MONOTONIC) + FLUSH_TIMEOUT_NS;
    queue_wake_writer();
    while (!acquire(unanswered) && (int32_t)((done = acquire(flushes_done)) - wanted) < 0) {
        uint64_t time = clock_ns(CLOCK_MONOTONIC);
        if (time >= deadline)
            release(unanswered, true);
        else
            wait_for_change(&flushes_done, done, deadline - time);
    }
    errno = saved;
}

void writer_finish(void) {
    release(finishing, true);
    writer_flush();
}
