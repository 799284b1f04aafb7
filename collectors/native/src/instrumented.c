/* A function's first calls are timed. If they take a steady time in a useful range, it becomes a
 * sensor. Any other function then costs one look at a table. */
#include "instrumented.h"

#include <string.h>

#include "loader.h"
#include "sensors.h"
#include "text.h"

#define FUNCTION_BITS 12
#define TRIALS 6
/* A function that is long enough is tried this often, since a program's start is seldom steady. */
#define ROUNDS 8
#define LEAST_US 200
/* Of the trials, the second longest took at most this many times the second shortest. */
#define STEADY_FACTOR 1.5
/* One call as short as this settles it. */
#define TINY_US 20

enum choice { UNDECIDED, CHOSEN, PASSED_OVER };

/* Only the thread that records sensors uses these. */
static struct candidate {
    word address;
    uint64_t entered_at, lengths[TRIALS];
    uint32_t depth, trials, rounds;
    enum choice choice;
    bool is_marked;
} candidates[1 << FUNCTION_BITS];
static size_t candidate_count;

/* By the low bits of a function's address. A sensor keeps its entry from those that share it. */
static uint8_t choices[1 << 16];
#define CHOICE_OF(address) choices[(uint16_t)((word)(address) >> 2)]

static void pass_over(word address) {
    if (peek(CHOICE_OF(address)) != CHOSEN) poke(CHOICE_OF(address), PASSED_OVER);
}

static struct candidate *candidate_of(word address) {
    if (!acquire(recording)) return NULL;
    /* A function that other threads run would keep them coming here. */
    if (!local.thread || local.thread->number) return pass_over(address), NULL;
    size_t at = spread(address, FUNCTION_BITS);
    while (candidates[at].address && candidates[at].address != address)
        at = (at + 1) % LENGTH(candidates);
    if (!candidates[at].address) {
        if (candidate_count >= LENGTH(candidates) * 3 / 4) return pass_over(address), NULL;
        candidates[at].address = address, candidate_count++;
    }
    return candidates[at].choice == PASSED_OVER ? NULL : &candidates[at];
}

static void add_trial(struct candidate *candidate, uint64_t length) {
    uint64_t *lengths = candidate->lengths;
    uint32_t at = candidate->trials++;
    for (; at && lengths[at - 1] > length; at--) lengths[at] = lengths[at - 1];
    lengths[at] = length;
    if (candidate->trials < TRIALS && length >= ticks_of_us(TINY_US)) return;
    bool is_long = candidate->trials == TRIALS && lengths[1] >= ticks_of_us(LEAST_US);
    bool is_sensor = is_long && (double)lengths[TRIALS - 2] <= STEADY_FACTOR * (double)lengths[1];
    if (is_long && !is_sensor && ++candidate->rounds < ROUNDS) {
        candidate->trials = 0;
        return;
    }
    candidate->choice = is_sensor ? CHOSEN : PASSED_OVER;
    if (is_sensor)
        poke(CHOICE_OF(candidate->address), CHOSEN);
    else
        pass_over(candidate->address);
}

/* Time on the CPU, so that a competitor does not make a function look unsteady. */
static uint64_t cpu_ticks(void) { return ticks_of_ns(clock_ns(CLOCK_THREAD_CPUTIME_ID)); }

static SENSOR_CODE __attribute__((noinline)) void on_entry(word address) {
    struct candidate *candidate = candidate_of(address);
    if (!candidate || candidate->depth++) return;
    if (candidate->choice == UNDECIDED) candidate->entered_at = cpu_ticks();
    candidate->is_marked = candidate->choice == CHOSEN && sensor_thread();
    if (candidate->is_marked) sensor_begin("", address + 1, 0);
}

static SENSOR_CODE __attribute__((noinline)) void on_exit_from(word address) {
    struct candidate *candidate = candidate_of(address);
    if (!candidate || !candidate->depth || --candidate->depth) return;
    if (candidate->is_marked) sensor_end("", address + 1);
    if (candidate->choice == UNDECIDED)
        add_trial(candidate, elapsed(candidate->entered_at, cpu_ticks()));
}

static SENSOR_CODE __attribute__((aligned(32))) void wrap_enter(void *address) {
    if (unlikely(peek(CHOICE_OF(address)) != PASSED_OVER)) on_entry((word)address);
}

static SENSOR_CODE __attribute__((aligned(32))) void wrap_exit(void *address) {
    if (unlikely(peek(CHOICE_OF(address)) != PASSED_OVER)) on_exit_from((word)address);
}

bool instrumented_has(const char *name) { return starts_with(name, "__cyg_profile_func_"); }

word instrumented_wrapper(const char *name, word target) {
    /* Only the C library's functions, which do nothing, are replaced. Others are a profiler's. */
    for (size_t i = 0; i < loaded_count; i++)
        if (object_contains(&loaded[i], target) && starts_with(loaded[i].soname, "libc."))
            return strstr(name, "enter") ? (word)wrap_enter : (word)wrap_exit;
    return 0;
}
