/* Keeps a rank's file within its budget, however long the job runs.
 *
 * The budget is divided among accounts. The timeline may spend its share at once. The others get
 * theirs little by little as the job ages, so they never run out. */
#pragma once

#include "common.h"

enum account {
    ACCOUNT_NOTES,     /* and the job's last calls */
    ACCOUNT_SUMMARIES, /* of the whole run */
    ACCOUNT_TIMELINE,  /* every call, from the start of the run */
    ACCOUNT_CONTROLS,  /* every call in a few normal steps, for comparison */
    ACCOUNT_SLOWDOWNS, /* every call, when the job slows down */
    ACCOUNT_EVIDENCE,  /* stacks and competitors */
    ACCOUNTS
};

/* All are called with the queue's lock held. */
void budget_start(size_t header_bytes);
/* Summaries are on the host's clock, so a rank with a GPU is judged by its timeline alone. */
void budget_raise_for_gpu(void);
/* Whether enough was spent since the last budget_fit that the disk should be measured again. */
bool budget_wants_measuring(void);
/* Keeps the file, of which `written` bytes are on the disk, within `share` too. Returns how much of
 * what is queued may stay. */
uint64_t budget_fit(uint64_t share, uint64_t written);
void budget_refund(size_t size);
/* Whether the disk's free space sets the limit, and not the setting. */
bool budget_is_short_of_space(void);
/* Whether the timeline has spent its share. */
bool budget_is_tight(void);

bool budget_allows(size_t size, enum account account);
void budget_spend(size_t size, enum account account);
uint64_t budget_spent(enum account account);
/* An account's share over the whole run. */
uint64_t budget_share(enum account account);
/* The bytes that an account could spend now. They are negative if it has spent ahead. */
double budget_balance(enum account account);
/* The bytes a second that an account can keep up from now on. It may be 0. */
double budget_rate(enum account account);

/* Negative for rows that were written after all. */
void budget_count_dropped_rows(int64_t rows);
uint64_t budget_dropped_rows(void);
