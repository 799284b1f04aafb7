/* Reads Python's frames from outside, without the interpreter lock. The job may change them
 * meanwhile, so all is read through the kernel, and checked. */
#pragma once

#include "stack.h"

/* `state` is the address of a thread's state. Leaves the stack empty if it cannot be read. */
void python_stack_read(word state, struct stack *stack);
/* If a thread that sleeps on `futex` waits for the interpreter lock: the holder's state, else 0. */
word python_lock_holder(word state, word futex);
/* What `threading.get_ident` gives on that thread. */
word python_thread_identity(word state);
