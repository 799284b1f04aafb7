/* Finds the Python line behind a call that mpi4py makes. */
#pragma once

#include "common.h"

struct python_place {
    void *code;
    int position, line;
    const char *file, *function;
};

/* For work inside the loader: finds the interpreter's functions. */
void python_bind(void);
const struct python_place *python_caller(void);
