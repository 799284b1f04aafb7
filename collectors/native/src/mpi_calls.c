/* The MPI wrappers, and the steps that generate.py builds them from. The collector asks MPI about
 * an argument only after the call accepted it, so it never raises an error of its own. */
#include "mpi_calls.h"

#include <string.h>

#include "groups.h"
#include "mpi_abi.h"
#include "polls.h"
#include "process.h"
#include "system.h"
#include "writer.h"

/* Caps the memory for one call's requests. The rest of a longer list completes unseen. */
#define MAX_HELD 16384
#define STATUS_BYTES 32

static bool attached, saw_wildcard;

/* Also reached from the first call of a program whose MPI_Init was not seen. A thread that finds
 * another one here does not wait for it. */
static __attribute__((noinline)) bool attach(void) {
    static bool attaching;
    int started = 0, ended = 0, rank = 0, size = 0, length = 0;
    if (!abi.name || !process_may_record() || exchange(attaching, true)) return false;
    occupy();
    if (!attached && !abi.initialized(&started) && started && !abi.finalized(&ended) && !ended &&
        !abi.comm_rank(abi.comm_world, &rank) && !abi.comm_size(abi.comm_world, &size)) {
        static char version[8192 + 1];
        abi.library_version(version, &length);
        version[strcspn(version, "\n")] = 0;
        if (process_start(rank, size, abi.name, version)) {
            groups_start();
            release(attached, true);
        }
    }
    release(attaching, false);
    leave();
    return acquire(attached);
}

INLINE struct thread *mpi_enter(enum operation op) {
    if (unlikely(!acquire(attached)) && (is_nested() || !attach())) return NULL;
    return enter(op);
}

INLINE uint64_t mpi_init_begin(void) {
    occupy();
    clock_start();
    return now();
}

static void mpi_init_end(enum operation op, void *from, uint64_t start, int rc) {
    leave();
    if (!abi.name) process_decline("its MPI library has an ABI that vapro does not know");
    uint64_t end = now();
    struct thread *t = rc ? NULL : mpi_enter(op);
    if (!t) return;
    struct row row = {.start = start, .end = end, .site = site_number(op, from)};
    emit(t, &row);
    call_end(t, &row);
}

static void mpi_aborting(struct thread *t, void *from) {
    struct row row = {0};
    call_begin(t, OP_Abort, from, &row);
    row.end = now();
    emit(t, &row);
    writer_flush();
}

/* Many programs leave through _exit or exec right after this. */
static void mpi_finalized(void) { writer_flush(); }

INLINE uint32_t peer_code(word peer) {
    return (int)peer >= 0 ? (uint32_t)peer + FIRST_PEER : (int)peer == abi.any_source;
}

INLINE uint32_t tag_code(word tag) { return (int)tag >= 0 ? (uint32_t)tag + 1 : 0; }

/* An exchange that hangs mostly waits for its receive, so the heartbeat shows that half. */
INLINE void show_awaited(struct thread *t, uint32_t peer, uint32_t tag) {
    poke(t->open_call.peer, peer), poke(t->open_call.tag, tag);
}

INLINE bool is_wild(word source, word tag) {
    return (int)source == abi.any_source || ((int)source >= 0 && (int)tag == abi.any_tag);
}

INLINE uint32_t request_code(word handle) {
    if (handle == abi.request_null) return 0;
    return (uint32_t)(abi.int_handles ? handle : handle >> 3);
}

INLINE void read_status(struct row *row, word statuses, int i) {
    const int *status = (int *)statuses + (size_t)i * (size_t)abi.status_ints;
    row->peer = peer_code((word)status[abi.source_index]);
    row->tag = tag_code((word)status[abi.tag_index]);
}

INLINE uint64_t data_bytes(word count, word type, bool wide) {
    int64_t items = wide ? (int64_t)count : (int)count, size = 0;
    if (items <= 0) return 0;
    /* MPICH's built-in types carry their size in the handle. */
    if (abi.int_handles && (uint32_t)type >> 24 == 0x4c)
        return (uint64_t)items * (type >> 8 & 0xff);
    return abi.type_size(type, &size) || size < 0 ? 0 : (uint64_t)items * (uint64_t)size;
}

/* A handle may have been freed and used again, so only an untimed call trusts the last answer. */
INLINE uint64_t message_bytes(struct thread *t, const struct row *row, word count, word type,
                              bool wide) {
    int64_t items = wide ? (int64_t)count : (int)count;
    if (items <= 0) return 0;
    if (row->start || type != t->last_type)
        t->last_type = type, t->last_type_bytes = data_bytes(1, type, true);
    return (uint64_t)items * t->last_type_bytes;
}

static int member_count(const struct group *group, bool local_side) {
    return !group ? 0 : group->remote_size && !local_side ? group->remote_size : group->size;
}

INLINE word count_at(word counts, int i, bool wide) {
    return (word)(wide ? ((int64_t *)counts)[i] : ((int *)counts)[i]);
}

static word summed_counts(const struct group *group, word counts, bool wide, bool local_side) {
    word sum = 0;
    for (int i = member_count(group, local_side); i--;) sum += count_at(counts, i, wide);
    return sum;
}

static uint64_t mixed_bytes(const struct group *group, word counts, word types, bool wide) {
    uint64_t sum = 0;
    for (int i = member_count(group, false); i--;)
        sum += data_bytes(count_at(counts, i, wide), handle_at(types, (size_t)i), true);
    return sum;
}

static bool grow_scratch(struct thread *t, int count) {
    int capacity = 64;
    while (capacity < count) capacity *= 2;
    size_t each = sizeof(uint32_t) + STATUS_BYTES;
    if (!thread_resize_scratch(t, (size_t)capacity * each)) return false;
    t->held_capacity = capacity;
    return true;
}

/* Completion overwrites the handles, so they are copied first. */
INLINE int hold_requests(struct thread *t, word requests, int count) {
    if (!requests || count <= 0 || count > MAX_HELD) return 0;
    if (unlikely(count > t->held_capacity) && !grow_scratch(t, count)) return 0;
    uint32_t *held = t->scratch;
    for (int i = 0; i < count; i++) held[i] = request_code(handle_at(requests, (size_t)i));
    return count;
}

/* Only a status says whom a wildcard matched. */
INLINE word want_statuses(struct thread *t, word statuses, int count) {
    if (!peek(saw_wildcard) || statuses != abi.status_ignore || !count || !t->held_capacity)
        return statuses;
    return (word)((uint32_t *)t->scratch + t->held_capacity);
}

INLINE void emit_requests(struct thread *t, struct row *row, int held, int done, const int *which,
                          word statuses) {
    const uint32_t *requests = t->scratch;
    bool first = true;
    for (int i = 0; i < done && i < held; i++) {
        int index = which ? which[i] : i;
        if (index < 0 || index >= held || !requests[index]) continue;
        struct row part = first ? *row : part_of(row);
        part.request = requests[index];
        if (peek(saw_wildcard) && statuses != abi.status_ignore) read_status(&part, statuses, i);
        emit(t, &part);
        first = false;
    }
    if (first) emit(t, row);
}

/* A call that failed moved nothing, so it must not be matched with a partner. */
INLINE void call_failed(struct thread *t, struct row *row) {
    row->object = row->peer = row->tag = 0;
    emit(t, row);
    call_end(t, row);
}

#include "wrappers.inc"
