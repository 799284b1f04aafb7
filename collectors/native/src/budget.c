#include "budget.h"

#include <stdlib.h>

#include "text.h"

#define DEFAULT_MB 256
#define MIN_MB 1
/* The rest is paced as though the job would run this many times as long again. */
#define HORIZON 4
/* No one second may take more than this fraction of what is left. */
#define MAX_SHARE 16
/* The disk is measured again after this fraction of the limit is spent. */
#define MEASUREMENTS 16

static uint64_t wanted_limit, limit, spent, measured_at, kept_rows, dropped_rows;
static uint64_t first_second, second, window_end;

void budget_start(size_t header_bytes) {
    const char *setting = getenv("VAPRO_BUDGET_MB");
    uint64_t mb = setting ? nth_number(setting, 0) : 0;
    limit = wanted_limit = (mb >= MIN_MB && mb < UINT32_MAX ? mb : DEFAULT_MB) * 1000000;
    spent = header_bytes;
    window_end = limit / 2;
}

bool budget_wants_measuring(void) { return spent > measured_at + limit / MEASUREMENTS; }

uint64_t budget_fit(uint64_t share, uint64_t written) {
    bool was_tight = budget_is_tight();
    limit = share < wanted_limit ? share : wanted_limit;
    if (limit < written) limit = written;
    measured_at = spent < limit ? spent : limit;
    if (!was_tight || !budget_is_tight()) window_end = limit / 2;
    if (spent <= limit) return UINT64_MAX;
    /* More was queued than turns out to fit. Half is kept for the rest of the run, as usual. */
    window_end = limit / 2;
    return limit / 2 > written ? limit / 2 - written : 0;
}

void budget_refund(size_t size) {
    spent -= size;
    if (measured_at > spent) measured_at = spent;
}

bool budget_is_short_of_space(void) { return limit < wanted_limit; }

bool budget_allows(size_t size, bool essential) {
    return spent + size <= limit && (essential || spent < window_end);
}

void budget_spend(size_t size) { spent += size; }

void budget_count_rows(uint64_t rows, bool kept) { *(kept ? &kept_rows : &dropped_rows) += rows; }

void budget_drop_kept_rows(uint64_t rows) { kept_rows -= rows, dropped_rows += rows; }

uint64_t budget_dropped_rows(void) { return dropped_rows; }

bool budget_is_tight(void) { return spent >= limit / 2; }

void budget_advance(uint64_t realtime_ns) {
    uint64_t current = realtime_ns / 1000000000;
    if (current == second) return;
    if (!first_second || current < first_second) first_second = current;
    second = current;
    if (!budget_is_tight()) return;

    uint64_t unspent = limit > spent ? limit - spent : 0;
    double age = (double)(second - first_second + 1), left = (double)unspent;
    double wanted =
        (double)spent * (double)(kept_rows + dropped_rows + 1) / (kept_rows + 1.0) / age;
    double window = wanted < left / MAX_SHARE ? wanted : left / MAX_SHARE;
    uint64_t every = 1;
    while (window / (double)every > left / (HORIZON * age)) every *= 2;
    window_end = second % every ? 0 : spent + unspent / MAX_SHARE;
}
