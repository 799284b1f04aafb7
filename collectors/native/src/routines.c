#include "routines.h"

#include <string.h>

#include "text.h"

enum shape { GENERAL, ONE_SIDED, RANK_K, LU, CHOLESKY, QR, SOLVE };

struct formula {
    const char *name;
    enum shape shape;
    int first_size; /* among Fortran's arguments. CBLAS has one more before them */
    double factor;
};

static const struct formula formulas[] = {
    {"gemm", GENERAL, 2, 2},   {"symm", ONE_SIDED, 2, 2}, {"hemm", ONE_SIDED, 2, 2},
    {"trmm", ONE_SIDED, 4, 1}, {"trsm", ONE_SIDED, 4, 1}, {"syrk", RANK_K, 2, 1},
    {"herk", RANK_K, 2, 1},    {"syr2k", RANK_K, 2, 2},   {"her2k", RANK_K, 2, 2},
    {"getrf", LU, 0, 1},       {"geqrf", QR, 0, 2},       {"potrf", CHOLESKY, 1, 1},
    {"gesv", SOLVE, 0, 2},     {"posv", SOLVE, 1, 1}};

#define CBLAS_LEFT 141
#define WORKSPACE_ARGUMENT 6

static bool take(const char **text, const char *prefix) {
    bool has_it = starts_with(*text, prefix);
    if (has_it) *text += strlen(prefix);
    return has_it;
}

/* Fortran's underscore, and the marks of builds with 64-bit integers. */
static bool is_ending(const char *text) {
    static const char *const endings[] = {"", "_", "64_", "_64", "_64_"};
    for (size_t i = 0; i < LENGTH(endings); i++)
        if (!strcmp(text, endings[i])) return true;
    return false;
}

static bool parse_fftw(const char *symbol, struct routine *routine) {
    static const char *const endings[] = {"", "_dft", "_dft_r2c", "_dft_c2r", "_r2r"};
    const char *rest = symbol + (*symbol == 'd' || *symbol == 's');
    *routine = (struct routine){.is_c = rest == symbol};
    if (!take(&rest, "fftw")) return false;
    bool is_single = routine->is_c ? take(&rest, "f") : *symbol == 's';
    strcpy(routine->name, is_single ? "fftwf" : "fftw");
    if (!take(&rest, "_execute")) return false;
    for (size_t i = 0; i < LENGTH(endings); i++) {
        const char *end = rest;
        if (take(&end, endings[i]) && !strcmp(end, routine->is_c ? "" : "_")) return true;
    }
    return false;
}

bool routine_parse(const char *symbol, struct routine *routine) {
    if (parse_fftw(symbol, routine)) return true;
    take(&symbol, "scipy_"); /* as in numpy's and scipy's wheels */
    bool is_c = take(&symbol, "cblas_");
    if (!*symbol || !strchr("sdcz", *symbol)) return false;
    for (const struct formula *each = formulas; each < formulas + LENGTH(formulas); each++) {
        const char *rest = symbol + 1;
        /* A bare name such as dgemm may be the program's own function, with other arguments. */
        if (!take(&rest, each->name) || !is_ending(rest) || (!is_c && !*rest)) continue;
        *routine = (struct routine){each, "", is_c, *symbol == 'c' || *symbol == 'z'};
        memcpy(routine->name, symbol, 1 + strlen(each->name));
        return true;
    }
    return false;
}

/* The low half of a 64-bit integer comes first, and no matrix has more rows than that holds. */
static double size_at(const struct routine *routine, const word *arguments, int index) {
    if (routine->is_c) return (int)arguments[index + 1];
    return arguments[index] ? *(const int *)arguments[index] : 0;
}

static bool is_on_the_left(const struct routine *routine, const word *arguments) {
    if (routine->is_c) return (int)arguments[1] == CBLAS_LEFT;
    return arguments[0] && (*(const char *)arguments[0] | ' ') == 'l';
}

static double real_flops(const struct routine *routine, const word *arguments) {
    int first = routine->formula->first_size;
    enum shape shape = routine->formula->shape;
    double m = size_at(routine, arguments, first);
    if (shape == CHOLESKY) return m * m * m / 3;
    double n = size_at(routine, arguments, first + 1);
    double small = m < n ? m : n, large = m + n - small;
    switch (shape) {
    case GENERAL: return m * n * size_at(routine, arguments, first + 2);
    case ONE_SIDED: return m * n * (is_on_the_left(routine, arguments) ? m : n);
    case RANK_K: return m * m * n;
    case SOLVE: return m * m * (m / 3 + n * 2 / routine->formula->factor);
    default:
        /* A call that only asks how much workspace it needs does nothing. */
        if (shape == QR && size_at(routine, arguments, WORKSPACE_ARGUMENT) < 0) return 0;
        return small * small * (large - small / 3);
    }
}

double routine_flops(const struct routine *routine, const word *arguments) {
    return real_flops(routine, arguments) * routine->formula->factor *
           (routine->is_complex ? 4 : 1);
}
