/* Reads how long the rank's other threads wait for their cores: OpenMP's, a BLAS library's or the
 * program's own. Only the writer comes here. */
#pragma once

#include "common.h"

#define WORKER_COLUMNS(X) X(time) X(span_ns) X(tid) X(core) X(cpu_ns) X(runqueue_ns)

/* The thread that has waited longest since the reading before. Its `id` is 0 if none waited much.
 */
struct held_worker {
    int id, core;
    uint64_t queued_ns, span_ns;
};

/* Twice a second. It reads less often where that would cost much, unless the job `is_slow`. */
struct held_worker workers_read(int driver_id, bool is_slow);
