#include "counters.h"

#include <linux/perf_event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static const struct event {
    const char *name;
    uint32_t type;
    uint64_t config;
} events[] = {
    {"instructions", PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS},
    {"cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES},
    {"frontend_stalls", PERF_TYPE_HARDWARE, PERF_COUNT_HW_STALLED_CYCLES_FRONTEND},
    {"backend_stalls", PERF_TYPE_HARDWARE, PERF_COUNT_HW_STALLED_CYCLES_BACKEND},
    {"branch_misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES},
    {"cache_misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES},
    {"task_clock", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK},
    {"page_faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS},
};

/* Intel cores count these two in fixed registers, which leaves the others to the job's own tools.
 */
#define DEFAULT_COUNTERS "instructions,cycles"
#define TOP_DOWN DEFAULT_COUNTERS ",frontend_stalls,backend_stalls,branch_misses,cache_misses"

const char *counter_names[MAX_COUNTERS];
int counter_count;
static const struct event *chosen[MAX_COUNTERS];

static bool add_event(struct counters *counters, const struct event *event) {
    struct perf_event_attr attributes = {
        .type = event->type,
        .size = sizeof attributes,
        .config = event->config,
        .read_format =
            PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
        .exclude_kernel = 1,
        .exclude_hv = 1,
    };
    int leader = counters->count ? counters->files[0].fd : -1;
    long fd = syscall(SYS_perf_event_open, &attributes, 0, -1, leader, PERF_FLAG_FD_CLOEXEC);
    if (!owned_adopt(&counters->files[counters->count], (int)fd)) return false;
    if (!counters->count++) ioctl(counters->files[0].fd, PERF_EVENT_IOC_ID, &counters->leader_id);
    return true;
}

/* Event descriptors share one inode with every eventfd and epoll, so only the id tells ours. */
static bool intact(const struct counters *counters) {
    uint64_t id = 0;
    return counters->count && !ioctl(counters->files[0].fd, PERF_EVENT_IOC_ID, &id) &&
           id == counters->leader_id;
}

void counters_choose(void) {
    const char *list = getenv("VAPRO_COUNTERS");
    struct counters trial = {0};
    if (!list) list = DEFAULT_COUNTERS;
    if (!strcmp(list, "topdown")) list = TOP_DOWN;
    while (*list && counter_count < MAX_COUNTERS) {
        size_t length = strcspn(list, ",");
        for (const struct event *event = events; event < events + LENGTH(events); event++) {
            if (strlen(event->name) != length || strncmp(event->name, list, length)) continue;
            if (!add_event(&trial, event)) continue;
            counter_names[counter_count] = event->name;
            chosen[counter_count++] = event;
        }
        list += length + (list[length] == ',');
    }
    counters_close(&trial);
}

void counters_open(struct counters *counters) {
    for (int i = 0; i < counter_count; i++) {
        if (add_event(counters, chosen[i])) continue;
        counters_close(counters);
        return;
    }
}

void counters_read(struct counters *counters, uint64_t *totals) {
    struct {
        uint64_t count, enabled_ns, running_ns, values[MAX_COUNTERS];
    } group;
    if (!intact(counters) || syscall(SYS_read, counters->files[0].fd, &group, sizeof group) <= 0 ||
        !group.running_ns)
        return;
    /* The kernel time-slices counters when more are wanted than the core has. */
    double scale = (double)group.enabled_ns / (double)group.running_ns;
    for (int i = 0; i < counters->count; i++) totals[i] = (uint64_t)(group.values[i] * scale);
}

void counters_close(struct counters *counters) {
    if (intact(counters))
        while (counters->count) owned_close(&counters->files[--counters->count]);
    counters->count = 0;
}
