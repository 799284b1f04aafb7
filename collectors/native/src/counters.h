/* Performance counters through perf_event_open, where the machine has them. */
#pragma once

#include "system.h"

#define GROUP_COUNTERS 6
#define MAX_COUNTERS (2 * GROUP_COUNTERS)

/* The deep group counts only while a watcher asks for it. */
enum level { CHEAP, DEEP, LEVELS };

struct reading {
    uint64_t count, enabled_ns, running_ns, values[GROUP_COUNTERS];
};

struct counters {
    int count, first;
    struct reading last;
    struct owned_file files[GROUP_COUNTERS];
    uint64_t leader_id;
};

/* The counters that opened in this process, in the order of their columns. */
extern const char *counter_names[MAX_COUNTERS];
extern int counter_count, cheap_counter_count;

void counters_choose(void);
void counters_open(struct counters *counters, enum level level);
/* Adds what was counted since the last time, if the counters can be read. */
void counters_read(struct counters *counters, uint64_t *totals);
void counters_close(struct counters *counters);
