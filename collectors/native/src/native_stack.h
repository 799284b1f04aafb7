/* Follows a thread's compiled frames outwards from its registers. */
#pragma once

#include "registers.h"
#include "stack.h"

struct walk {
    struct registers registers;
    bool stops_at_python; /* because the Python frames are known */
    bool stands_still;    /* so what is beyond a copy of its stack can still be read */
};

/* Returns whether the thread is inside a recorded call. The stack then begins at its caller. */
bool native_stack_read(struct walk walk, struct stack *stack);
