/* Where another thread of the job is, learned without a signal and without stopping it. */
#pragma once

#include "common.h"

struct registers {
    word instruction, stack, frame; /* `frame` is 0 if it is not known */
    bool is_copy;                   /* its stack was copied when the registers were */
};

enum trap_kind { TRAP_SOON, TRAP_AT_PAGE_FAULT, TRAP_KINDS };

/* Starts to follow a thread, in place of the one before. */
void registers_follow(int thread_id);
/* Whether the thread sleeps in the kernel. `futex` is the address that it waits on, or 0. */
bool registers_of_sleeper(struct registers *registers, word *futex);
/* Has the kernel copy the running thread's registers and stack, if it lets users profile. */
bool registers_request(enum trap_kind kind);
/* Whether that copy has come. Its stack can be read until the next of these two calls. */
bool registers_collect(enum trap_kind kind, struct registers *registers);
bool registers_read_copy(word address, word *value);
/* How long the thread has waited for a core, in all. */
uint64_t registers_queued_ns(void);
