/* Decides how often the writer looks in on the rank: seldom while the job keeps its pace, and often
 * for a while when it slows down. */
#pragma once

#include "common.h"

/* When the next look is due on the wall clock, after one that took `cost_ns`. */
uint64_t look_rate_next(uint64_t realtime_ns, uint64_t cost_ns);
/* Twice a second. `rows` is the thread's running count of calls. Returns whether they have
 * slowed down. */
bool look_rate_tick(uint32_t rows);
/* Whether the disk budget has room for what a look finds. */
bool look_rate_has_room(void);
