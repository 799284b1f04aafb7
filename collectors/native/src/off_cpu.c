#include "off_cpu.h"

#include <string.h>

#include "clock.h"

/* A test loop that took this many times the usual was interrupted, so it counts only this much. */
#define PROBE_CAP 2.5
#define PROBE_MEMORY 16
/* Ticks are calibrated to one part in this many. */
#define CLOCK_ERROR 500

static uint64_t part_of_ticks(uint64_t ticks, uint64_t part, uint64_t whole) {
    return part == whole ? ticks : (uint64_t)((double)ticks * (double)part / (double)whole);
}

static void add_probe(struct off_cpu *off_cpu, uint64_t probe_ns) {
    uint64_t usual = off_cpu->usual_probe_ns ? off_cpu->usual_probe_ns : probe_ns;
    uint64_t capped = least(probe_ns, (uint64_t)(PROBE_CAP * (double)usual));
    off_cpu->usual_probe_ns = usual - usual / PROBE_MEMORY + capped / PROBE_MEMORY;
    off_cpu->held.sums[SAMPLE_probe_ns] += capped;
    off_cpu->held.sums[SAMPLE_deep]++;
}

static void add_counts(struct off_cpu *off_cpu, const uint64_t *sample, uint64_t length) {
    uint64_t *sums = off_cpu->held.sums;
    sums[SAMPLE_time] += length;
    for (int i = SAMPLE_cpu_ns; i < SAMPLE_cpu; i++) sums[i] += sample[i];
    for (int i = 0; i < cheap_counter_count; i++)
        sums[SAMPLE_COUNTERS + i] += sample[SAMPLE_COUNTERS + i];
    sums[SAMPLE_cpu] = sample[SAMPLE_cpu];
    if (sample[SAMPLE_probe_ns]) add_probe(off_cpu, sample[SAMPLE_probe_ns]);
}

/* A thread that is preempted while it takes a sample counts that wait one sample early. */
static uint64_t queued_of(struct off_cpu *off_cpu, const uint64_t *sample, uint64_t off) {
    uint64_t known = ticks_of_ns(sample[SAMPLE_runqueue_ns]) + off_cpu->early_queued;
    off_cpu->early_queued = elapsed(off, ticks_of_ns(sample[SAMPLE_runqueue_ns]));
    if (known) return least(known, off);
    /* Some kernels do not count the wait. */
    uint64_t forced = sample[SAMPLE_involuntary_switches];
    return forced ? part_of_ticks(off, forced, forced + sample[SAMPLE_voluntary_switches]) : 0;
}

void off_cpu_add_sample(struct off_cpu *off_cpu, const uint64_t *sample, uint64_t gap_from,
                        uint64_t call_from) {
    uint64_t time = sample[SAMPLE_time];
    uint64_t length = off_cpu->sampled_at ? elapsed(off_cpu->sampled_at, time) : 0;
    off_cpu->sampled_at = time;
    off_cpu->holds_any = true;
    add_counts(off_cpu, sample, length);

    uint64_t off = elapsed(ticks_of_ns(sample[SAMPLE_cpu_ns]), length);
    uint64_t reasons[REASON_COUNT] = {[QUEUED] = queued_of(off_cpu, sample, off)};
    reasons[sample[SAMPLE_voluntary_switches] ? ASLEEP : STOLEN] = off - reasons[QUEUED];
    /* The two clocks run at slightly different rates, which is no stolen time. */
    if (reasons[STOLEN] < length / CLOCK_ERROR) off -= exchange(reasons[STOLEN], 0);
    if (!off) return;
    /* A sample is taken right after the thread was off its core, so that time is placed last. */
    uint64_t parts[PLACES] = {[IN_CALL] = least(off, elapsed(call_from, time))};
    parts[IN_GAP] = elapsed(parts[IN_CALL], least(off, elapsed(gap_from, time)));
    parts[ELSEWHERE] = off - parts[IN_CALL] - parts[IN_GAP];
    for (int place = 0; place < PLACES; place++)
        for (int reason = 0; reason < REASON_COUNT; reason++)
            off_cpu->held.off_cpu_ticks[place][reason] +=
                part_of_ticks(reasons[reason], parts[place], off);
}

void off_cpu_add_collection(struct off_cpu *off_cpu, uint64_t ticks, bool is_full) {
    off_cpu->held.collections++;
    off_cpu->held.full_collections += is_full;
    off_cpu->held.off_cpu_ticks[IN_GAP][COLLECTING] += ticks;
    off_cpu->holds_any = true;
}

const uint64_t *off_cpu_place(struct off_cpu *off_cpu, enum place place, uint64_t length) {
    uint64_t *held = off_cpu->held.off_cpu_ticks[place], total = 0;
    for (int reason = 0; reason < REASON_COUNT; reason++) total += held[reason];
    for (int reason = 0; total > length && reason < REASON_COUNT; reason++) {
        uint64_t inside = part_of_ticks(held[reason], length, total);
        off_cpu->held.off_cpu_ticks[ELSEWHERE][reason] += held[reason] - inside;
        held[reason] = inside;
    }
    return held;
}

void off_cpu_release(struct off_cpu *off_cpu, struct usage *usage) {
    const struct usage *held = &off_cpu->held;
    uint64_t core = held->sums[SAMPLE_time] ? held->sums[SAMPLE_cpu] : usage->sums[SAMPLE_cpu];
    for (int i = 0; i < SAMPLE_WIDTH; i++) usage->sums[i] += held->sums[i];
    usage->sums[SAMPLE_cpu] = core;
    for (int place = 0; place < PLACES; place++)
        for (int reason = 0; reason < REASON_COUNT; reason++)
            usage->off_cpu_ticks[place][reason] += held->off_cpu_ticks[place][reason];
    usage->collections += held->collections;
    usage->full_collections += held->full_collections;
    memset(&off_cpu->held, 0, sizeof off_cpu->held);
    off_cpu->holds_any = false;
}
