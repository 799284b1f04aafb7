/* What the samples add to a summary: the kernel's counts, and the time that the thread was off its
 * core. Samples run ahead of rows, so they are held until the next row says where they belong. */
#pragma once

#include "samples.h"

#define REASONS(X, place) X(place##_queued) X(place##_stolen) X(place##_asleep) X(place##_gc)
enum reason { QUEUED, STOLEN, ASLEEP, COLLECTING, REASON_COUNT };

/* `ELSEWHERE` is in code that was not timed, or that was summed up already. */
#define OFF_CPU_COLUMNS(X) REASONS(X, gap) REASONS(X, call) REASONS(X, elsewhere)
enum place { IN_GAP, IN_CALL, ELSEWHERE, PLACES };

/* Sums of the samples' columns. `time` holds the ticks that they cover, `cpu` the last core, and
 * `deep` the number of test loops. */
struct usage {
    uint64_t sums[SAMPLE_WIDTH];
    uint64_t off_cpu_ticks[PLACES][REASON_COUNT];
    uint64_t collections, full_collections;
};

struct off_cpu {
    struct usage held;
    bool holds_any;
    uint64_t sampled_at, usual_probe_ns, early_queued;
};

/* The thread computed from `gap_from`, and was in a call from `call_from` on. */
void off_cpu_add_sample(struct off_cpu *off_cpu, const uint64_t *sample, uint64_t gap_from,
                        uint64_t call_from);
/* For a garbage collection in the gap that the thread is in. */
void off_cpu_add_collection(struct off_cpu *off_cpu, uint64_t ticks, bool is_full);
/* The off-CPU time that is held for a gap or a call, by reason. Any time beyond `length` is moved
 * to `ELSEWHERE`. */
const uint64_t *off_cpu_place(struct off_cpu *off_cpu, enum place place, uint64_t length);
/* Moves all that is held into `usage`. */
void off_cpu_release(struct off_cpu *off_cpu, struct usage *usage);
