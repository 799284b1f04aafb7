/* Packs rows into table chunks, column by column. All calls need the queue's lock. */
#pragma once

#include "budget.h"
#include "notes.h"
#include "thread_state.h"

enum table {
    TABLE_CALLS,
    TABLE_SAMPLES,
    TABLE_CLOCK,
    TABLE_HOST,
    TABLE_INTERVALS,
    TABLE_STATES,
    TABLE_OUTLIERS,
    TABLE_FRAMES,
    TABLE_PROFILE,
    TABLE_COMPETITORS,
    TABLE_THREADS,
    FIRST_PYTHON_TABLE
};

#define CALL_COLUMNS(X)                                                                            \
    X(site) X(gap) X(duration) X(bytes) X(object) X(peer) X(tag) X(request) X(count)

/* The start of a table chunk's payload. */
struct table_header {
    uint16_t table, columns;
    uint32_t thread, rows, lost_rows;
    uint64_t origin;
};

/* Up to RING_ROWS rows. Without an `origin`, their first column is a time that never decreases. */
struct rows {
    uint16_t table;
    uint32_t thread;
    const uint64_t *values;
    uint16_t width;
    uint32_t count;
    uint64_t origin;
};

/* These say whether there was room. */
bool table_add(const struct rows *rows, enum account account);
bool table_add_calls(struct thread *t, const struct row *rows, uint32_t count,
                     enum account account);
/* Packs calls into a sealed chunk at `chunk`, and not into the queue. Returns its size, or 0 if
 * that is more than `room`. */
size_t table_pack_calls(const struct thread *t, const struct row *rows, uint32_t count,
                        uint8_t *chunk, size_t room);
/* Takes the thread's samples up to `head`. */
void table_add_samples(struct thread *t, uint32_t head, enum account account);
/* `values` holds whole rows, whose times never decrease. */
void table_add_python_rows(const char *name, const uint64_t *values, size_t count,
                           enum account account);
/* Adds the names and columns of the Python collector's tables to a list. */
void tables_describe_python(struct note *note);
