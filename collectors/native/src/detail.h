/* Chooses the stretches of the run whose every call is written.
 *
 * That is all of it while the budget lasts and every call is timed. After that it is a few steps
 * when the job slows down, and a few now and then as a control, at the same times on all ranks.
 * All calls need the queue's lock. */
#pragma once

#include "budget.h"

/* How long a thread has lately taken for a call. */
struct pace {
    uint64_t ticks, calls;
    double usual;
};

/* The budget account for the calls that are written now. */
enum account detail_account(void);
/* Whether every call should be timed now, however dense. */
bool detail_wants_times(void);
/* Says that some calls could not be kept, so that stretches of detail are needed. */
void detail_note_gap(void);
/* Begins a stretch if a thread's latest calls came more slowly than before, or held an outlier. */
void detail_watch(struct pace *pace, uint64_t calls, uint64_t ticks, bool has_outlier);
/* For the writer, twice a second. */
void detail_advance(uint64_t realtime_ns);
