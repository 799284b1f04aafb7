/* How to get from a function to its caller, by the tables that compilers write for exceptions. */
#pragma once

#include "common.h"

/* The frame's address is that of the stack just before the call. The return address is below it. */
struct frame_rule {
    enum {
        NO_CALLER,
        FROM_STACK_POINTER,
        FROM_FRAME_POINTER,
        STORED_AT_FRAME_POINTER /* in a function that aligns its stack */
    } address;
    enum { POINTER_UNCHANGED, POINTER_IN_FRAME, POINTER_AT_ITSELF } frame_pointer;
    int32_t address_offset, frame_pointer_offset;
    word function;
};

/* `index` is the address of the module's .eh_frame_hdr. Only x86-64 has rules. */
struct frame_rule frame_rule_at(word index, word instruction);
