#include "numerics.h"

#include <string.h>

#include "loader.h"
#include "routines.h"
#include "sensors.h"
#include "text.h"

/* Less work than this takes about 0.1 ms, and is left as part of the code around it. */
#define LEAST_FLOPS 4e6
#define LEAST_FFT_FLOPS 5e5

/* Every routine takes at most this many integers and pointers, and CBLAS also two numbers. Passing
 * on more than the caller gave does no harm. */
#define PARAMETERS                                                                                 \
    word a0, word a1, word a2, word a3, word a4, word a5, word a6, word a7, word a8, word a9,      \
        word a10, word a11, word a12, word a13, word a14, double alpha, double beta
#define WORDS a0, a1, a2, a3, a4, a5, a6, a7, a8, a9, a10, a11, a12, a13, a14
#define FOREIGN_ARGUMENTS __attribute__((no_sanitize("address", "thread", "undefined")))

typedef word numerical(PARAMETERS);

/* One for each routine of each library. They are never changed once a slot leads to them. */
static struct entry {
    numerical *target;
    void (*count_flops)(word plan, double *additions, double *products, double *both);
    struct routine routine;
} entries[128];
static size_t entry_count;

static double fft_flops(const struct entry *entry, word plan) {
    double additions = 0, products = 0, both = 0;
    if (plan && !entry->routine.is_c) plan = *(const word *)plan;
    if (plan) entry->count_flops(plan, &additions, &products, &both);
    return additions + products + 2 * both;
}

/* 0 if the call is too small to be a sensor. */
static SENSOR_CODE double work_of(const struct entry *entry, const word *arguments) {
    bool is_fft = !entry->routine.formula;
    double flops =
        is_fft ? fft_flops(entry, *arguments) : routine_flops(&entry->routine, arguments);
    return flops >= (is_fft ? LEAST_FFT_FLOPS : LEAST_FLOPS) ? flops : 0;
}

static SENSOR_CODE FOREIGN_ARGUMENTS __attribute__((noinline)) word
run_routine(const struct entry *entry, word from, const word *a, double alpha, double beta) {
    double work = sensor_thread() ? work_of(entry, a) : 0;
    if (work) sensor_begin(entry->routine.name, from, work), sensor_cover();
    word result = entry->target(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10],
                                a[11], a[12], a[13], a[14], alpha, beta);
    if (work) sensor_uncover(), sensor_end(entry->routine.name, from);
    return result;
}

#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define SIXTY_FOUR(X, n)                                                                           \
    EIGHT(X, n##0)                                                                                 \
    EIGHT(X, n##1) EIGHT(X, n##2) EIGHT(X, n##3) EIGHT(X, n##4) EIGHT(X, n##5) EIGHT(X, n##6)      \
        EIGHT(X, n##7)
/* The numbers are octal. */
#define EACH_ENTRY(X) SIXTY_FOUR(X, 00) SIXTY_FOUR(X, 01)

#define X(n)                                                                                       \
    static SENSOR_CODE FOREIGN_ARGUMENTS word wrap_routine_##n(PARAMETERS) {                       \
        return run_routine(&entries[n], (word)CALLER, (word[]){WORDS}, alpha, beta);               \
    }
EACH_ENTRY(X)
#undef X
#define X(n) wrap_routine_##n,
static numerical *const wrappers[LENGTH(entries)] = {EACH_ENTRY(X)};

bool numerics_has(const char *name) {
    struct routine routine;
    return routine_parse(name, &routine);
}

/* FFTW's own count for a plan, from the library that has the target. */
static word flop_counter(const struct routine *routine, word target) {
    char name[32];
    text_format(name, sizeof name, "%s_flops", routine->name);
    for (size_t i = 0; i < loaded_count; i++)
        if (object_contains(&loaded[i], target)) return object_symbol(&loaded[i], name);
    return 0;
}

word numerics_wrapper(const char *name, word target) {
    struct entry wanted = {.target = (numerical *)target};
    routine_parse(name, &wanted.routine);
    if (!wanted.routine.formula) {
        wanted.count_flops = (__typeof__(wanted.count_flops))flop_counter(&wanted.routine, target);
        if (!wanted.count_flops) return 0;
    }
    for (size_t i = 0; i < entry_count; i++) {
        const struct entry *entry = &entries[i];
        bool is_alike = entry->routine.is_c == wanted.routine.is_c &&
                        !strcmp(entry->routine.name, wanted.routine.name);
        if (is_alike && entry->target == wanted.target && entry->count_flops == wanted.count_flops)
            return (word)wrappers[i];
    }
    if (entry_count == LENGTH(entries)) return 0;
    entries[entry_count] = wanted;
    return (word)wrappers[entry_count++];
}
