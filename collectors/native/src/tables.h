/* Packs rows into table chunks, column by column. All calls need the queue's lock. */
#pragma once

#include "notes.h"
#include "recorder.h"

enum table { TABLE_CALLS, TABLE_SAMPLES, TABLE_CLOCK, TABLE_HOST, FIRST_PYTHON_TABLE };

void table_add_calls(struct thread *t);
void table_add_samples(struct thread *t);
void table_add_row(enum table table, const uint64_t *values, size_t count);
/* `values` holds whole rows, whose times never decrease. */
void table_add_python_rows(const char *name, const uint64_t *values, size_t count);
/* Counts a queued table's rows as lost, unless it is one that must stay. */
bool table_discard(const uint8_t *payload);
/* Adds the tables' names and columns to the recording's first note. */
void tables_describe(struct note *note);
