#include "counters.h"

#include <linux/perf_event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "text.h"

struct event {
    char name[32];
    uint32_t type;
    uint64_t config, scale; /* older Intel cores count some slots in cycles */
};

static const struct event generic[] = {
    {"instructions", PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS, 1},
    {"cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, 1},
    {"frontend_stalls", PERF_TYPE_HARDWARE, PERF_COUNT_HW_STALLED_CYCLES_FRONTEND, 1},
    {"backend_stalls", PERF_TYPE_HARDWARE, PERF_COUNT_HW_STALLED_CYCLES_BACKEND, 1},
    {"branch_misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES, 1},
    {"cache_misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES, 1},
    {"task_clock", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK, 1},
    {"page_faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS, 1},
};

/* Intel cores keep these in fixed registers, which leaves the others to the job's own tools. */
#define DEFAULT_COUNTERS "instructions,cycles"

/* The first list whose first event opens is used: Intel from Ice Lake, earlier Intel, the rest. */
static const char *const top_down[] = {
    "slots,topdown-retiring,topdown-bad-spec,topdown-fe-bound,topdown-be-bound,instructions",
    "topdown-total-slots,topdown-slots-issued,topdown-slots-retired,topdown-fetch-bubbles,"
    "topdown-recovery-bubbles,instructions",
    DEFAULT_COUNTERS ",frontend_stalls,backend_stalls,branch_misses,cache_misses"};

const char *counter_names[MAX_COUNTERS];
int counter_count, cheap_counter_count;
static struct event chosen[MAX_COUNTERS];

static bool read_pmu(const char *folder, const char *name, char *text, size_t size) {
    char path[160];
    text_format(path, sizeof path, "/sys/bus/event_source/devices/cpu/%s%s", folder, name);
    return read_text(path, text, size);
}

/* The kernel describes an event as terms such as "event=0x3c,any", and each term's bits as ranges
 * such as "config:0-7,32-35". */
static bool describe_from_kernel(struct event *event) {
    char terms[128], text[64], *rest;
    if (!read_pmu("events/", event->name, terms, sizeof terms)) return false;
    for (char *term = strtok_r(terms, ",\n", &rest); term; term = strtok_r(NULL, ",\n", &rest)) {
        char *equals = strchr(term, '=');
        uint64_t value = equals ? nth_number(equals + 1, 0) : 1;
        if (equals) *equals = 0;
        if (!read_pmu("format/", term, text, sizeof text) || strncmp(text, "config:", 7))
            return false;
        for (const char *range = text + 6; *range == ':' || *range == ',';) {
            range++;
            uint64_t bit = take_number(&range), last = bit;
            if (*range == '-') range++, last = take_number(&range);
            for (; bit <= last && bit < 64; value >>= 1) event->config |= (value & 1) << bit++;
        }
    }
    char scale[48];
    text_format(scale, sizeof scale, "%s.scale", event->name);
    if (read_pmu("events/", scale, text, sizeof text) && !strpbrk(text, "e."))
        event->scale = nth_number(text, 0);
    read_pmu("", "type", text, sizeof text);
    event->type = (uint32_t)nth_number(text, 0);
    return true;
}

/* Fills in the first event of a comma-separated list. */
static bool describe(struct event *event, const char *list) {
    *event = (struct event){0};
    text_format(event->name, sizeof event->name, "%.*s", (int)strcspn(list, ","), list);
    for (size_t i = 0; i < LENGTH(generic); i++)
        if (!strcmp(generic[i].name, event->name)) return *event = generic[i], true;
    return !strpbrk(event->name, "/\"\\") && describe_from_kernel(event);
}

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
    if (!counters->count++)
        syscall(SYS_ioctl, counters->files[0].fd, PERF_EVENT_IOC_ID, &counters->leader_id);
    return true;
}

/* Event descriptors share one inode with every eventfd and epoll, so only the id tells ours. */
static bool intact(const struct counters *counters) {
    uint64_t id = 0;
    return counters->count && !syscall(SYS_ioctl, counters->files[0].fd, PERF_EVENT_IOC_ID, &id) &&
           id == counters->leader_id;
}

static bool is_chosen(const char *name) {
    for (int i = 0; i < counter_count; i++)
        if (!strcmp(counter_names[i], name)) return true;
    return false;
}

static void choose_group(const char *variable, const char *otherwise) {
    const char *list = getenv(variable);
    struct counters trial = {0};
    if (!list) list = otherwise;
    for (size_t i = 0; i < LENGTH(top_down) && !strcmp(list, "topdown"); i++) {
        struct event first;
        if (describe(&first, top_down[i]) && add_event(&trial, &first)) list = top_down[i];
        counters_close(&trial);
    }
    while (*list && trial.count < GROUP_COUNTERS) {
        struct event *event = &chosen[counter_count];
        if (describe(event, list) && !is_chosen(event->name) && add_event(&trial, event))
            counter_names[counter_count++] = event->name;
        list += strcspn(list, ",");
        list += *list == ',';
    }
    counters_close(&trial);
}

void counters_choose(void) {
    choose_group("VAPRO_COUNTERS", DEFAULT_COUNTERS);
    cheap_counter_count = counter_count;
    /* Whoever turns the counters off needs the registers for something else. */
    choose_group("VAPRO_DEEP_COUNTERS", counter_count ? "topdown" : "");
}

void counters_open(struct counters *counters, enum level level) {
    int stop = level == DEEP ? counter_count : cheap_counter_count;
    *counters = (struct counters){.first = level == DEEP ? cheap_counter_count : 0};
    for (int i = counters->first; i < stop; i++) {
        if (add_event(counters, &chosen[i])) continue;
        counters_close(counters);
        return;
    }
    /* An event that joins a running group may count nothing until the thread is next switched. */
    if (counters->count < 2) return;
    syscall(SYS_ioctl, counters->files[0].fd, PERF_EVENT_IOC_DISABLE, 0);
    syscall(SYS_ioctl, counters->files[0].fd, PERF_EVENT_IOC_ENABLE, 0);
}

void counters_read(struct counters *counters, uint64_t *totals) {
    struct reading now, *before = &counters->last;
    if (!intact(counters) || syscall(SYS_read, counters->files[0].fd, &now, sizeof now) <= 0 ||
        now.running_ns == before->running_ns)
        return;
    /* The kernel time-slices counters when more are wanted than the core has. */
    double share = (double)(now.running_ns - before->running_ns) /
                   (double)(now.enabled_ns - before->enabled_ns);
    for (int i = 0; i < counters->count; i++) {
        uint64_t scale = chosen[counters->first + i].scale;
        totals[i] += (uint64_t)((now.values[i] - before->values[i]) / share) * (scale ? scale : 1);
    }
    *before = now;
}

void counters_close(struct counters *counters) {
    if (intact(counters))
        while (counters->count) owned_close(&counters->files[--counters->count]);
    counters->count = 0;
}
