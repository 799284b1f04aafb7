/* OpenMP regions as sensors, under GNU's runtime and under LLVM's and Intel's. */
#pragma once

#include "common.h"

/* For work inside the loader. */
bool openmp_has(const char *name);
word openmp_wrapper(const char *name, word target);
