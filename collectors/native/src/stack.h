/* A thread's stack, as the recording holds it. */
#pragma once

#include "common.h"

#define MAX_FRAMES 64

/* `code` is the number of a module or of a Python function, which a note defines. */
struct frame {
    uint32_t code;
    uint32_t place; /* an offset in the module, or a line */
};

struct stack {
    uint32_t depth;
    struct frame frames[MAX_FRAMES]; /* the innermost first */
};

INLINE void stack_add(struct stack *stack, struct frame frame) {
    if (stack->depth < MAX_FRAMES) stack->frames[stack->depth++] = frame;
}
