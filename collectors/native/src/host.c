#include "host.h"

#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "clock.h"
#include "share.h"
#include "system.h"
#include "text.h"
#include "upkeep.h"

/* Only the writer comes here. Large enough for /proc/stat on a thousand cores. */
static char text[128 << 10];
static uint64_t own_turn, thread_count, resident_pages;

/* A rank reads the whole host once in this many seconds: more of them with more ranks there. */
#define LEAST_TURNS 2
#define MOST_TURNS 256

/* A quota on any ancestor throttles us, and only that ancestor counts it. */
static uint64_t throttled_in(const char *mount, const char *group, size_t length) {
    uint64_t total = 0;
    for (;;) {
        char path[PATH_MAX], stat[1024];
        text_format(path, sizeof path, "%s%.*s/cpu.stat", mount, (int)length, group);
        read_text(path, stat, sizeof stat);
        total += number_after(stat, "\nthrottled_time ") +
                 1000 * number_after(stat, "\nthrottled_usec ");
        if (!length) return total;
        while (length && group[--length] != '/') continue;
    }
}

/* The cgroup is looked up each time, since a job can be moved into one while it runs. */
static uint64_t throttled_ns(void) {
    static const char *const controllers[][2] = {{":cpu,cpuacct:", "/cpu,cpuacct"},
                                                 {":cpuacct,cpu:", "/cpu"},
                                                 {":cpu:", "/cpu"},
                                                 {"0::", ""}};
    char mount[64];
    read_text("/proc/self/cgroup", text, sizeof text);
    for (size_t i = 0; i < LENGTH(controllers); i++) {
        const char *group = strstr(text, controllers[i][0]);
        if (!group) continue;
        group += strlen(controllers[i][0]);
        size_t length = strcspn(group, "\n");
        text_format(mount, sizeof mount, "/sys/fs/cgroup%s", controllers[i][1]);
        return throttled_in(mount, group, length > 1 ? length : 0);
    }
    return 0;
}

static uint64_t steal_ns(int cpu) {
    static uint64_t total, last;
    static int last_cpu = -1;
    static bool bare_metal;
    char label[24];
    if (bare_metal) return 0;
    read_text("/proc/stat", text, sizeof text);
    /* Reading this is slow on a large node, and a host that has never lost time never will. */
    bare_metal = !nth_number(text, 8) && strstr(text, "\ncpu16 ");
    text_format(label, sizeof label, "\ncpu%d ", cpu);
    const char *line = strstr(text, label);
    uint64_t ticks = line ? nth_number(line + 1, 8) : 0;
    if (cpu == last_cpu && ticks > last) total += ticks - last;
    last = ticks, last_cpu = cpu;
    return total * (1000000000 / getauxval(AT_CLKTCK));
}

static uint64_t pressure_ns(const char *path) {
    read_text(path, text, 256);
    return 1000 * number_after(text, "total=");
}

/* The fields after the command's name, which may itself hold spaces and brackets. */
static const char *process_status(void) {
    read_text("/proc/self/stat", text, 1024);
    const char *end = strrchr(text, ')');
    return end && end[1] ? end + 2 : "";
}

#define THREADS_FIELD 17
#define RESIDENT_FIELD 21
#define OWN_THREADS 2

bool host_process_is_over(void) {
    const char *status = process_status();
    thread_count = nth_number(status, THREADS_FIELD);
    resident_pages = nth_number(status, RESIDENT_FIELD);
    return *status == 'Z' && thread_count <= 1 + OWN_THREADS;
}

static uint64_t place_on_host(int rank) {
    static const char *const names[] = {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
                                        "LOCAL_RANK", "PALS_LOCAL_RANKID", "SLURM_LOCALID"};
    for (size_t i = 0; i < LENGTH(names); i++)
        if (getenv(names[i])) return nth_number(getenv(names[i]), 0);
    return (uint64_t)rank;
}

void host_start(int rank) { own_turn = place_on_host(rank); }

/* /proc/stat takes the kernel longer the more cores there are, and all ranks tick at once. */
static bool is_own_turn(uint64_t second) {
    uint64_t every = least(most(share_host_ranks(), LEAST_TURNS), MOST_TURNS);
    return second % every == own_turn % every;
}

void host_read(uint64_t values[HOST_WIDTH], uint64_t second) {
    static uint64_t last[HOST_WIDTH];
    char path[96];
    cpu_set_t allowed[4];
    int cpu = peek(recent_cpu);
    if (is_own_turn(second)) {
        last[HOST_steal_ns] = steal_ns(cpu);
        last[HOST_cpu_pressure_ns] = pressure_ns("/proc/pressure/cpu");
        last[HOST_io_pressure_ns] = pressure_ns("/proc/pressure/io");
        last[HOST_memory_pressure_ns] = pressure_ns("/proc/pressure/memory");
        text_format(path, sizeof path, "/sys/devices/system/cpu/cpu%d/cpufreq/scaling_cur_freq",
                    cpu);
        read_text(path, text, 32);
        last[HOST_frequency_khz] = nth_number(text, 0);
    }
    memcpy(values, last, sizeof last);
    values[HOST_time] = now();
    values[HOST_throttled_ns] = throttled_ns();
    values[HOST_process_cpu_ns] = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    values[HOST_threads] = elapsed(OWN_THREADS, thread_count);
    values[HOST_resident_kb] = resident_pages * getauxval(AT_PAGESZ) / 1024;
    bool known = !sched_getaffinity(getpid(), sizeof allowed, allowed);
    values[HOST_allowed_cpus] = known ? (uint64_t)CPU_COUNT_S(sizeof allowed, allowed) : 0;
}
