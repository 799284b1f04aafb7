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
extern struct hook mpi_hooks[], io_hooks[], jump_hooks[], python_hooks[];

void hooks_start(void);
/* For a forked child. One whose parent records is hooked no further. */
void hooks_after_fork(bool stop);
/* Adds the hooks that only a process that records needs. It waits for the loader, as dlsym does. */
void hooks_add_io(void);

bool is_fortran_binding(const struct object *object);
bool is_python_binding(const struct object *object);
