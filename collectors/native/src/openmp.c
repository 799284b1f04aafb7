#include "openmp.h"

#include <stdarg.h>
#include <string.h>

#include "loader.h"
#include "sensors.h"
#include "team.h"
#include "text.h"
#include "trampolines.h"

#define REGION_BITS 10
#define TRIALS 4
/* A shorter region is left as part of the code around it. Its delays are still measured. */
#define LEAST_MARKED_US 500
#define USUAL_MEMORY 8
/* A process can hold several runtimes, as when Python packages bring their own. */
#define RUNTIMES 4
#define NAME "OpenMP region"

/* Only the thread that records sensors uses these. */
static struct region {
    word place;
    uint64_t usual; /* its length when nobody holds it up, or 0 */
    uint64_t shortest, last_length;
    uint32_t trials;
} regions[1 << REGION_BITS];

/* One run of a region. */
struct run {
    struct team team;
    struct region *region;
    struct thread *thread;
    bool is_marked;
    function body;
    word data;
    const word *shared; /* LLVM's bodies take their shared variables one by one */
    int shared_count;
};

static struct region *region_at(word place) {
    static size_t count;
    size_t at = spread(place, REGION_BITS);
    while (regions[at].place && regions[at].place != place) at = (at + 1) % LENGTH(regions);
    if (!regions[at].place && count >= LENGTH(regions) * 3 / 4) return NULL;
    if (!regions[at].place)
        regions[at] = (struct region){.place = place, .shortest = UINT64_MAX}, count++;
    return &regions[at];
}

/* Returns false if the region is to run untouched. */
static bool begin_run(struct run *run, struct thread *t, word place) {
    struct region *region = region_at(place);
    if (!region) return false;
    bool is_long = region->shortest >= ticks_of_us(LEAST_MARKED_US);
    run->region = region, run->thread = t;
    run->is_marked = is_long && region->trials == TRIALS;
    if (run->is_marked) sensor_begin(NAME, place, 0);
    run->team = (struct team){.forked_at = now(), .last_length = region->last_length};
    return true;
}

static void end_run(const struct run *run) {
    struct region *region = run->region;
    uint64_t time = now(), length = time - run->team.forked_at;
    uint64_t delay = least(team_delay(&run->team, time), length);
    if (!delay && !run->team.first_thread_queued)
        region->usual = ((region->usual ?: length) * (USUAL_MEMORY - 1) + length) / USUAL_MEMORY;
    region->last_length = length;
    /* The other threads may have taken its work over. */
    delay = least(delay, elapsed(region->usual, length));
    if (region->trials < TRIALS)
        region->trials++, region->shortest = least(region->shortest, length - delay);
    if (delay && run->thread->ring && acquire(recording)) {
        run->thread->sampler.held_up_ns += ns_of_ticks(delay);
        poke(run->thread->held_up_ns, run->thread->held_up_ns + ns_of_ticks(delay));
        run->thread->next_check = 0;
    }
    if (run->is_marked) sensor_end(NAME, region->place);
}

static SENSOR_CODE void run_gnu_body(struct run *run) {
    struct share share = team_enter(&run->team);
    ((void (*)(word))run->body)(run->data);
    team_leave(&run->team, share, local.thread == run->thread);
}

/* GOMP_parallel and its kin take a body, its data, a number of threads, and up to five more. */
#define GNU_PARAMETERS word body, word data, word threads, word a, word b, word c, word d, word e
#define FOREIGN_ARGUMENTS __attribute__((no_sanitize("address", "thread", "undefined")))
typedef void gnu_parallel(GNU_PARAMETERS);

static struct entry {
    word target;
    int (*most_threads)(void);
} gnu_entries[8 * RUNTIMES], llvm_entry;

static SENSOR_CODE FOREIGN_ARGUMENTS __attribute__((noinline)) void
run_gnu(const struct entry *entry, GNU_PARAMETERS) {
    struct run run = {.body = (function)body, .data = data};
    struct thread *t = sensor_thread();
    int team_size = !t ? 0 : (unsigned)threads ? (int)threads : entry->most_threads();
    if (team_size < 2 || !begin_run(&run, t, body + 1)) {
        ((gnu_parallel *)entry->target)(body, data, threads, a, b, c, d, e);
        return;
    }
    sensor_cover();
    ((gnu_parallel *)entry->target)((word)run_gnu_body, (word)&run, threads, a, b, c, d, e);
    sensor_uncover();
    end_run(&run);
}

#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
/* The numbers are octal. */
#define EACH_ENTRY(X) EIGHT(X, 00) EIGHT(X, 01) EIGHT(X, 02) EIGHT(X, 03)
#define X(n)                                                                                       \
    static SENSOR_CODE FOREIGN_ARGUMENTS void wrap_gnu_##n(GNU_PARAMETERS) {                       \
        run_gnu(&gnu_entries[n], body, data, threads, a, b, c, d, e);                              \
    }
EACH_ENTRY(X)
#undef X
#define X(n) wrap_gnu_##n,
static gnu_parallel *const gnu_wrappers[LENGTH(gnu_entries)] = {EACH_ENTRY(X)};

#define FOUR(n) s[n], s[n + 1], s[n + 2], s[n + 3]
#define ALL_SHARED FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28)
typedef void llvm_fork(void *source, int count, function body, ...);

static SENSOR_CODE FOREIGN_ARGUMENTS void run_llvm_body(int *thread, int *team_thread,
                                                        struct run *run) {
    const word *s = run->shared;
    struct share share = team_enter(&run->team);
    ((void (*)(int *, int *, ...))run->body)(thread, team_thread, ALL_SHARED);
    team_leave(&run->team, share, local.thread == run->thread);
}

function llvm_fork_target;

/* Reached from a trampoline that has checked the count. */
SENSOR_CODE FOREIGN_ARGUMENTS void wrap_llvm_fork(void *source, int count, function body, ...) {
    word s[MAX_SHARED] = {0};
    va_list arguments;
    va_start(arguments, body);
    for (int i = 0; i < count; i++) s[i] = va_arg(arguments, word);
    va_end(arguments);
    struct run run = {.body = body, .shared = s};
    struct thread *t = sensor_thread();
    if (!t || llvm_entry.most_threads() < 2 || !begin_run(&run, t, (word)CALLER)) {
        ((llvm_fork *)llvm_fork_target)(source, count, body, ALL_SHARED);
        return;
    }
    sensor_cover();
    ((llvm_fork *)llvm_fork_target)(source, 1, (function)run_llvm_body, &run);
    sensor_uncover();
    end_run(&run);
}

bool openmp_has(const char *name) {
    if (!starts_with(name, "GOMP_parallel")) return !strcmp(name, "__kmpc_fork_call");
    const char *rest = name + strlen("GOMP_parallel");
    /* The forms that end in _start run the first thread's part in the caller. */
    bool is_loop = starts_with(rest, "_loop_") && !strstr(rest, "_start");
    return !*rest || is_loop || !strcmp(rest, "_sections");
}

static struct entry entry_for(word target) {
    struct entry entry = {target, NULL};
    for (size_t i = 0; i < loaded_count; i++)
        if (object_contains(&loaded[i], target))
            entry.most_threads = (int (*)(void))object_symbol(&loaded[i], "omp_get_max_threads");
    return entry;
}

word openmp_wrapper(const char *name, word target) {
    struct entry wanted = entry_for(target);
    if (!wanted.most_threads) return 0;
    if (*name == '_') {
        if (!llvm_entry.target) llvm_entry = wanted, llvm_fork_target = (function)target;
        bool is_same = !memcmp(&llvm_entry, &wanted, sizeof wanted);
        return is_same ? (word)llvm_fork_trampoline : 0;
    }
    for (size_t i = 0; i < LENGTH(gnu_entries); i++) {
        if (!gnu_entries[i].target) gnu_entries[i] = wanted;
        if (!memcmp(&gnu_entries[i], &wanted, sizeof wanted)) return (word)gnu_wrappers[i];
    }
    return 0;
}
