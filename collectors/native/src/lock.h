/* The collector's only lock, which a thread may take again while it holds it.
 *
 * The program can never come to hold it: its holder runs none of the program's code, waits for no
 * disk and no other lock, and has signals blocked. In a forked child it is free. */
#pragma once

#include "common.h"

/* Both keep errno. */
void lock_take(void);
void lock_drop(void);
/* The same, with a last step that comes before any signal handler, which might never return. */
void lock_drop_then(function last_step);
/* For a thread that is leaving the collector's code by a jump, as from the handler of a fault. */
void lock_break(void);

/* For a forked child, where the holder may not exist. */
void lock_reset(void);
/* Has `in_child` run before the lock is taken in a child of _Fork or clone, which call no fork
 * handlers. */
void lock_watch_forks(function in_child);
