/* Calls of BLAS, LAPACK and FFTW as sensors, whose work is known from their arguments. */
#pragma once

#include "common.h"

/* For work inside the loader. */
bool numerics_has(const char *name);
word numerics_wrapper(const char *name, word target);
