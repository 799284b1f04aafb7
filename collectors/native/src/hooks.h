/* Interception. The library exports no MPI or libc name: it redirects the import slots of the
 * loaded objects instead. So a program never sees a function that its MPI lacks, and whatever a
 * slot pointed at before, another profiler included, is still called. */
#pragma once

#include "hook_table.h"

/* The hooks that can start the recording. Starting it adds hooks in turn, so these come from a
 * higher layer, and are passed in. */
struct starting_hooks {
    struct hook *mpi;
    /* Runs inside the loader for each name that the program gives to dlsym. */
    bool (*is_torch_lookup)(const char *symbol);
    /* Runs afterwards, outside the loader, if the answer was yes. */
    void (*start_torch)(void);
};

void hooks_start(struct starting_hooks hooks);
/* For a forked child. With `stop`, libraries that it loads later are not hooked. */
void hooks_after_fork(bool stop);
/* Adds the hooks that only a process that records needs. It waits for the loader, as dlsym does. */
void hooks_add_io(void);
