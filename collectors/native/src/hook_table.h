/* How a module lists the functions that it wraps. hooks.c installs the wrappers. */
#pragma once

#include "common.h"

/* A table is an array of these that ends with a null name. */
struct hook {
    const char *name;
    function wrapper;
    function next; /* what the wrapper calls: the function that the import slot led to before */
};
