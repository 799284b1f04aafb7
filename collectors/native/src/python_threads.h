/* Records the names that a Python program gave its threads. The kernel does not know them. */
#pragma once

#include "common.h"

/* For work inside the loader. */
void python_threads_bind(void);
void python_want_thread_names(void);
/* For a thread that holds the interpreter lock. It does nothing unless the names are wanted. */
void python_note_thread_names(void);

/* A short number for a thread's identity, which is an address. */
INLINE uint32_t python_thread_key(word identity) { return (uint32_t)(identity >> 12); }
