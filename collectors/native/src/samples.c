#include "samples.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "clock.h"
#include "depth.h"
#include "descriptors.h"
#include "lock.h"
#include "text.h"

#define DEEP_SAMPLE_US 2000
/* Less time off the core than this is an interrupt, or the error of comparing two clocks. */
#define OFF_CPU_NS 50000
#define PROBE_ROUNDS 2048

uint64_t sample_every_us = SAMPLE_US;

/* Independent additions keep every integer unit busy, so they slow down when a sibling thread or a
 * lower clock slows the program, and not when the program has more work. */
static __attribute__((noinline, aligned(64))) void probe_loop(int rounds) {
    uint64_t a = 1, b = 2, c = 3, d = 4, e = 5, f = 6, step = 7;
    while (rounds--) {
        a += step, b ^= step, c -= step, d += step, e ^= step, f -= step;
        __asm__ volatile("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d), "+r"(e), "+r"(f), "+r"(step));
    }
}

static uint64_t probe_ns(void) {
    probe_loop(PROBE_ROUNDS / 32);
    uint64_t start = now();
    probe_loop(PROBE_ROUNDS);
    return ns_of_ticks(now() - start);
}

static void read_runqueue(struct sampler *sampler, uint64_t *totals) {
    char text[96] = "";
    if (owned_intact(&sampler->schedstat) &&
        syscall(SYS_pread64, sampler->schedstat.fd, text, sizeof text - 1, 0L) > 0)
        totals[SAMPLE_runqueue_ns] = nth_number(text, 1);
}

static void read_totals(struct sampler *sampler, uint64_t *totals) {
    struct rusage usage = {0};
    syscall(SYS_getrusage, RUSAGE_THREAD, &usage);
    totals[SAMPLE_system_ns] =
        usage.ru_stime.tv_sec * 1000000000ul + usage.ru_stime.tv_usec * 1000ul;
    totals[SAMPLE_minor_faults] = (uint64_t)usage.ru_minflt;
    totals[SAMPLE_major_faults] = (uint64_t)usage.ru_majflt;
    totals[SAMPLE_voluntary_switches] = (uint64_t)usage.ru_nvcsw;
    totals[SAMPLE_involuntary_switches] = (uint64_t)usage.ru_nivcsw;
    bool switched =
        totals[SAMPLE_voluntary_switches] != sampler->totals[SAMPLE_voluntary_switches] ||
        totals[SAMPLE_involuntary_switches] != sampler->totals[SAMPLE_involuntary_switches];
    if (switched) read_runqueue(sampler, totals);
    counters_read(&sampler->counters[CHEAP], totals + SAMPLE_COUNTERS);
    counters_read(&sampler->counters[DEEP], totals + SAMPLE_COUNTERS + cheap_counter_count);
}

static void set_depth(struct sampler *sampler, bool deep) {
    lock_take();
    if (!deep) {
        counters_close(&sampler->counters[DEEP]);
        sampler->deep = false;
    } else if (descriptors_may_open()) {
        counters_open(&sampler->counters[DEEP], DEEP);
        sampler->deep = true;
    }
    lock_drop();
}

static void open_sources(struct sampler *sampler) {
    lock_take();
    if ((sampler->opened = descriptors_may_open())) {
        owned_open(&sampler->schedstat, "/proc/thread-self/schedstat", O_RDONLY);
        read_runqueue(sampler, sampler->totals);
        counters_open(&sampler->counters[CHEAP], CHEAP);
    }
    lock_drop();
}

void sampler_start(struct sampler *sampler) {
    sampler->schedstat.fd = -1;
    open_sources(sampler);
}

void sampler_stop(struct sampler *sampler) {
    owned_close(&sampler->schedstat);
    for (int level = 0; level < LEVELS; level++) counters_close(&sampler->counters[level]);
}

bool sampler_is_due(const struct sampler *sampler, uint64_t time) {
    uint64_t every_us = sampler->deep ? DEEP_SAMPLE_US : peek(sample_every_us);
    return time - sampler->probed_at >= ticks_of_us(every_us);
}

/* Waiting for a thread that waits for its core counts as that wait, and not as time on the CPU. */
static void add_held_up(const struct sampler *sampler, uint64_t *row, uint64_t time) {
    uint64_t wall_ns = ns_of_ticks(time - sampler->sampled_at);
    row[SAMPLE_runqueue_ns] = least(row[SAMPLE_runqueue_ns] + sampler->held_up_ns, wall_ns);
    row[SAMPLE_cpu_ns] = least(row[SAMPLE_cpu_ns], wall_ns - row[SAMPLE_runqueue_ns]);
    row[SAMPLE_system_ns] = least(row[SAMPLE_system_ns], row[SAMPLE_cpu_ns]);
}

void sampler_check(struct sampler *sampler, uint64_t time) {
    if (unlikely(!sampler->opened)) open_sources(sampler);
    uint64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    uint64_t wall_ns = ns_of_ticks(time - sampler->checked_at);
    uint64_t off_cpu_ns = elapsed(cpu_ns - sampler->checked_cpu_ns, wall_ns);
    bool first = !sampler->checked_at, due = sampler_is_due(sampler, time);
    bool left_core = off_cpu_ns > OFF_CPU_NS;
    uint64_t before = sampler->recent_off_cpu_ns * elapsed(wall_ns, RECENT_NS) / RECENT_NS;
    sampler->recent_off_cpu_ns = least(before + off_cpu_ns * (left_core && !first), RECENT_NS);
    sampler->checked_at = time;
    sampler->checked_cpu_ns = cpu_ns;
    left_core |= sampler->held_up_ns > 0;
    if (left_core) sampler->left_core_at = time;
    if (!left_core && !due) return;

    uint64_t totals[SAMPLE_WIDTH], *row = sampler->ring[sampler->head % SAMPLE_ROWS];
    memcpy(totals, sampler->totals, sizeof totals);
    totals[SAMPLE_cpu_ns] = cpu_ns;
    read_totals(sampler, totals);
    for (int i = 0; i < SAMPLE_WIDTH; i++)
        row[i] = first || totals[i] < sampler->totals[i] ? 0 : totals[i] - sampler->totals[i];
    memcpy(sampler->totals, totals, sizeof totals);
    if (sampler->held_up_ns && !first) add_held_up(sampler, row, time);
    sampler->held_up_ns = 0, sampler->sampled_at = time;
    row[SAMPLE_time] = time;
    sampler->cpu = sched_getcpu();
    row[SAMPLE_cpu] = sampler->cpu < 0 ? 0 : (uint64_t)sampler->cpu;
    row[SAMPLE_deep] = sampler->deep;
    if (sampler->deep != acquire(depth_wanted)) set_depth(sampler, !sampler->deep);
    if (due) {
        row[SAMPLE_probe_ns] = probe_ns();
        sampler->probed_at = time;
    }
    release(sampler->head, sampler->head + 1);
}
