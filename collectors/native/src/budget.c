#include "budget.h"

#include <stdlib.h>

#include "clock.h"
#include "text.h"

#define DEFAULT_MB 32
#define DEFAULT_GPU_MB 256
#define MIN_MB 1
/* The disk is measured again after this fraction of the limit is spent. */
#define MEASUREMENTS 16
/* The file's head and first notes come before any share. */
#define FIXED_BYTES 32000

static const double shares[ACCOUNTS] = {
    [ACCOUNT_NOTES] = 0.05,    [ACCOUNT_SUMMARIES] = 0.45, [ACCOUNT_TIMELINE] = 0.35,
    [ACCOUNT_CONTROLS] = 0.05, [ACCOUNT_SLOWDOWNS] = 0.05, [ACCOUNT_EVIDENCE] = 0.05,
};

/* Of a share, a quarter comes in the first hour, a half evenly over the first day, and the rest
 * ever more slowly after that. */
#define EARLY_PART 0.25
#define DAY_PART 0.5
#define DAY_S 86400.0
/* The first hour's part comes in equal portions: one for each doubling of the age from here. */
#define FIRST_S 3.5
#define DOUBLINGS 10

static uint64_t wanted_limit, limit, spent, measured_at, dropped_rows;
static uint64_t spent_on[ACCOUNTS];
static bool is_default;

void budget_start(size_t header_bytes) {
    const char *setting = getenv("VAPRO_BUDGET_MB");
    uint64_t mb = setting ? nth_number(setting, 0) : 0;
    is_default = mb < MIN_MB || mb >= UINT32_MAX;
    limit = wanted_limit = (is_default ? DEFAULT_MB : mb) * 1000000;
    spent = header_bytes;
}

void budget_raise_for_gpu(void) {
    if (!is_default) return;
    is_default = false;
    wanted_limit = DEFAULT_GPU_MB * 1000000;
    measured_at = 0;
    /* It takes effect when the disk is next measured, and until then nothing is short. */
    if (limit == DEFAULT_MB * 1000000) limit = wanted_limit;
}

bool budget_wants_measuring(void) {
    return spent > measured_at + limit / MEASUREMENTS || (!measured_at && spent);
}

uint64_t budget_fit(uint64_t share, uint64_t written) {
    limit = share < wanted_limit ? share : wanted_limit;
    if (limit < written) limit = written;
    measured_at = spent < limit ? spent : limit;
    if (spent <= limit) return UINT64_MAX;
    /* More was queued than turns out to fit. The rest of the run keeps its usual part. */
    uint64_t for_timeline = budget_share(ACCOUNT_TIMELINE);
    return for_timeline > written ? for_timeline - written : 0;
}

void budget_refund(size_t size) {
    spent -= size;
    if (measured_at > spent) measured_at = spent;
}

bool budget_is_short_of_space(void) { return limit < wanted_limit; }

uint64_t budget_share(enum account account) {
    return limit > FIXED_BYTES ? (uint64_t)((double)(limit - FIXED_BYTES) * shares[account]) : 0;
}

/* Notes have no bound of their own, so those beyond their share take the timeline's. */
bool budget_is_tight(void) {
    uint64_t for_notes = budget_share(ACCOUNT_NOTES) / 2 + FIXED_BYTES;
    uint64_t over = spent_on[ACCOUNT_NOTES] > for_notes ? spent_on[ACCOUNT_NOTES] - for_notes : 0;
    return spent_on[ACCOUNT_TIMELINE] + over >= budget_share(ACCOUNT_TIMELINE);
}

bool budget_allows(size_t size, enum account account) {
    if (account == ACCOUNT_TIMELINE && budget_is_tight()) return false;
    uint64_t share = budget_share(ACCOUNT_SUMMARIES), used = spent_on[ACCOUNT_SUMMARIES];
    uint64_t kept_free = account != ACCOUNT_SUMMARIES && share > used ? share - used : 0;
    return spent + size + kept_free <= limit;
}

void budget_spend(size_t size, enum account account) { spent += size, spent_on[account] += size; }

uint64_t budget_spent(enum account account) { return spent_on[account]; }

/* The part of a share that has come by that age. It approaches 1. */
static double part_by(double age_s) {
    double portions = 0, from = 0, until = FIRST_S;
    for (; portions < DOUBLINGS && age_s > until; portions++) from = until, until *= 2;
    if (portions < DOUBLINGS) portions += (age_s - from) / (until - from);
    double days = age_s / DAY_S, late_part = 1 - EARLY_PART - DAY_PART;
    double later = days < 1 ? DAY_PART * days : DAY_PART + late_part * (1 - 1 / days);
    return EARLY_PART * portions / DOUBLINGS + later;
}

static double age_s(void) {
    return (double)(now() - clock_origin.ticks) / (double)ticks_per_ms / 1e3;
}

static double balance_at(enum account account, double age) {
    return (double)budget_share(account) * part_by(age) - (double)spent_on[account];
}

double budget_balance(enum account account) { return balance_at(account, age_s()); }

double budget_rate(enum account account) {
    double age = age_s(), ahead = age / 2 + 1, left = balance_at(account, age + ahead);
    return left > 0 ? left / ahead : 0;
}

void budget_count_dropped_rows(int64_t rows) { dropped_rows += (uint64_t)rows; }

uint64_t budget_dropped_rows(void) { return dropped_rows; }
