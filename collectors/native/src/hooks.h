/* Interception. The library exports no MPI or libc name: it redirects the import slots of the
 * loaded objects instead. So a program never sees a function that its MPI lacks, and whatever a
 * slot pointed at before, another profiler included, is still called. */
#pragma once

#include "objects.h"

struct hook {
    const char *name;
    function wrapper, next;
};

/* Each list ends with a null name. */
extern struct hook mpi_hooks[], io_hooks[], python_hooks[];

void hooks_start(void);
void hooks_stop(void);
/* Adds the IO hooks, which only a process that records needs. */
void hooks_add_io(void);
/* Covers libraries that this thread opened with no dlsym afterwards. */
void hooks_catch_up(void);

bool is_fortran_binding(const struct object *object);
bool is_python_binding(const struct object *object);
