/* The job's Python interpreter, and the line behind a call that mpi4py makes. */
#pragma once

#include "hook_table.h"

struct python_place {
    void *code;
    int position, line;
    const char *file, *function;
};

/* For the call with which mpi4py releases the interpreter lock. */
extern struct hook python_hooks[];

/* For work inside the loader: finds the interpreter's functions. */
void python_bind(void);
/* The same as the process starts. An interpreter that is there by then is never unloaded. */
void python_bind_for_good(void);
const struct python_place *python_caller(void);

/* These give 0 unless the process started with Python. */
word python_own_state(void);
/* Of the thread that holds the interpreter lock. From 3.12, only that thread itself can tell. */
word python_running_state(void);
/* 11 for 3.11. A build without the interpreter lock has other layouts, and gives 0. */
int python_version(void);
word python_code_type(void);
/* Some address in the interpreter's own code. */
word python_code_address(void);
bool python_is_in_runtime(word address, size_t runtime_bytes);
