/* Keeps a rank's file within its budget. The first half is spent freely. After that the timeline
 * is kept for one second in every 2^n, the same seconds on every rank, with n growing so that the
 * budget is never reached. Call counts are in the heartbeat, and stay exact. */
#pragma once

#include "common.h"

/* All are called with the queue's lock held. */
void budget_start(size_t header_bytes);
/* Whether enough was spent since the last budget_fit that the disk should be measured again. */
bool budget_wants_measuring(void);
/* Keeps the file, of which `written` bytes are on the disk, within `share` too. Returns how much of
 * what is queued may stay. */
uint64_t budget_fit(uint64_t share, uint64_t written);
void budget_refund(size_t size);
/* Whether the disk's free space sets the limit, and not the setting. */
bool budget_is_short_of_space(void);
bool budget_allows(size_t size, bool essential);
void budget_spend(size_t size);
void budget_count_rows(uint64_t rows, bool kept);
void budget_drop_kept_rows(uint64_t rows);
void budget_advance(uint64_t realtime_ns);
uint64_t budget_dropped_rows(void);
bool budget_is_tight(void);
