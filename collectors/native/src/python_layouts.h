/* Where each version of CPython keeps the fields that make up a stack, in bytes. */
#pragma once

#include "common.h"

#define OLDEST_PYTHON 9
#define STATE_BEFORE 0
#define STATE_AFTER 8
#define STATE_IS_ACTIVE 16 /* a bit of its status: it holds the interpreter lock */
#define OBJECT_TYPE 8
#define OBJECT_LENGTH 16
#define BYTES_DATA 32
#define STRING_FLAGS 32
#define STRING_IS_ASCII 64
#define OWNED_BY_INTERPRETER 3 /* frames with this owner or a higher one are not the program's */
#define MAX_FRAME_BYTES 112
#define MAX_CODE_BYTES 144

struct python_layout {
    struct {
        uint8_t identity, status, frame;
        int8_t inner_frame; /* if `frame` only leads to a record with the frame in it, else -1 */
    } state;
    struct {
        uint8_t caller, code, position, owner;
    } frame;
    struct {
        uint8_t file, name, first_line, lines, instructions;
    } code;
    struct {
        uint8_t ascii, other;
    } string;
};

/* From 3.9 to 3.14. A field that a version lacks is 0. */
static const struct python_layout python_layouts[] = {
    {{176, 0, 24, -1}, {24, 32, 104, 0}, {104, 112, 40, 120, 0}, {48, 72}},
    {{176, 0, 24, -1}, {24, 32, 96, 0}, {104, 112, 40, 120, 0}, {48, 72}},
    {{152, 0, 56, 8}, {48, 32, 56, 69}, {112, 120, 72, 136, 184}, {48, 72}},
    {{136, 24, 56, 0}, {8, 0, 56, 70}, {112, 120, 68, 136, 192}, {40, 56}},
    {{152, 32, 72, -1}, {8, 0, 56, 70}, {112, 120, 68, 136, 200}, {40, 56}},
    {{152, 32, 72, -1}, {8, 0, 56, 74}, {112, 120, 68, 136, 208}, {40, 56}},
};
