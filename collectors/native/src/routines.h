/* The numerical routines that are sensors: their names, and the arithmetic that a call asks for. */
#pragma once

#include "common.h"

struct routine {
    const struct formula *formula; /* NULL for FFTW */
    char name[16];
    bool is_c, is_complex;
};

/* Whether the symbol is one of them, in any of the forms that libraries give it. */
bool routine_parse(const char *symbol, struct routine *routine);
/* For BLAS and LAPACK. `arguments` are the call's integers and pointers. */
double routine_flops(const struct routine *routine, const word *arguments);
