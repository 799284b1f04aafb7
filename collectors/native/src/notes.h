/* Notes: the JSON objects in a recording that define what its tables refer to. */
#pragma once

#include "budget.h"

struct note {
    char *text;
    size_t used, size;
};

#define NOTE(name, capacity)                                                                       \
    char name##_text[capacity];                                                                    \
    name##_text[0] = 0;                                                                            \
    struct note name = {name##_text, 0, capacity}

void note_format(struct note *note, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Adds a JSON string, cut short if it is very long. */
void note_string(struct note *note, const char *text, size_t length);
/* Adds ,"name":"value". */
void note_field(struct note *note, const char *name, const char *value);
/* Closes the JSON object and queues it. */
void note_submit(struct note *note);
void note_submit_on(struct note *note, enum account account);
/* A number for something that a note is about to define, such as a file or a communicator. */
uint32_t new_object_number(void);
