/* Keeps a rank's file within its budget. The first half is spent freely. After that the timeline
 * is kept for one second in every 2^n, the same seconds on every rank, with n growing so that the
 * budget is never reached. Call counts are in the heartbeat, and stay exact. */
#pragma once

#include "common.h"

/* All but the first are called with the queue's lock held. */
void budget_start(size_t header_bytes);
bool budget_allows(size_t size, bool essential);
void budget_spend(size_t size);
void budget_count_rows(uint64_t rows, bool kept);
void budget_advance(uint64_t realtime_ns);
uint64_t budget_dropped_rows(void);
bool budget_is_tight(void);
