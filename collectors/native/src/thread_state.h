/* The data that the collector keeps for each thread. threads.h creates and frees it. */
#pragma once

#include "clock.h"
#include "governor.h"
#include "row.h"
#include "samples.h"

#define PIECE_BITS 8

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
    uint32_t small_transfers; /* consecutive ones on one file */
    bool was_interrupted;     /* a call was abandoned (escapes.h), but may still return */

    void *scratch;
    size_t scratch_size;
    int held_capacity;
    uint64_t status[4];

    /* How long each gap or call has lately taken with the thread on its core, by a hash. */
    uint32_t usual_ticks[1 << PIECE_BITS];
    struct summary *summary;
    uint64_t lost_rows, missing_ticks, untimed_calls, upkeep_ticks, last_upkeep;
    uint64_t counts[OPERATIONS];
    struct sampler sampler;
    /* Read by the writer when it samples the thread: */
    int id, core;
    uint32_t sensor_rows;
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
/* Whether this process records now. Only process.c changes it. */
extern bool recording;

/* Between `occupy` and `leave`, the thread is inside a recorded call. */
INLINE void occupy(void) {
    local.call = STACK_PLACE;
    /* A signal handler that does IO must find this set before anything else changes. */
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

INLINE void leave(void) {
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    local.call = 0;
}
