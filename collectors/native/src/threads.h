/* The threads that have made a recorded call: their start, their end, and what the writer asks
 * about them. */
#pragma once

#include "notes.h"
#include "thread_state.h"

/* Called as the library loads. Setting one of a process's first 32 thread keys never allocates. */
bool threads_start(void);
/* Creates the calling thread's state. Returns NULL if there is no memory. */
struct thread *thread_start(void);
/* Returns false if the memory is not available. Size 0 frees it. */
bool thread_resize_scratch(struct thread *t, size_t size);
/* The thread that runs the main loop, as it is now. Its `id` is 0 if there is none. */
struct driver {
    int id, core;
    uint32_t rows;        /* changes whenever it makes a call */
    uint32_t sensor_rows; /* of those. A loop that never ends may go on passing sensors */
    bool is_polling, uses_torch, is_in_python_call;
    uint64_t page_faults;
    uint64_t held_up_ns; /* by the other threads of its OpenMP regions, in all */
    word call_address;   /* of its `local.call` */
    word python_state;
};
struct driver threads_driver(void);
/* Whether a summary's interval is written only if it is over, or anyway, or is the last one. */
enum draining { DRAIN_DUE, DRAIN_ALL, DRAIN_LAST };
/* Moves what every thread holds into the queue. */
void threads_drain(enum draining how);
/* For queue_shed: counts a queued table's rows as lost. Returns false if the table must stay. */
bool threads_discard_table(const uint8_t *payload);
/* Packs the threads' last calls that were not written, as many as fit. Returns their size. */
size_t threads_pack_recent(uint8_t *chunks, size_t room);
/* Adds the exact counts, the calls in progress and the collector's own cost to a heartbeat. */
void threads_report(struct note *note);
