/* Asks who has the core while a rank waits for it, and records the answers. */
#pragma once

#include "workers.h"

#define COMPETITOR_COLUMNS(X) X(time) X(task) X(cpu_ns) X(waited_ns) X(span_ns) X(core)

/* `queued_ns` is how long the thread has waited for a core in all. */
void competitors_check(int thread_id, int core, uint64_t queued_ns);
void competitors_check_worker(struct held_worker worker);
