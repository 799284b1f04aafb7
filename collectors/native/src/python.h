/* Finds the Python line behind a call that mpi4py makes. */
#pragma once

#include "common.h"

struct python_place {
    void *code;
    int position, line;
    const char *file, *function;
};

const struct python_place *python_caller(void);
