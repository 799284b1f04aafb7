/* Writes and reads numbers and strings. libc's own functions for this consult the locale, may
 * allocate, and are not safe in a signal handler. */
#pragma once

#include <stdarg.h>

#include "common.h"

/* Like snprintf, for %s, %.*s, %d, %u and %x, with `l` and a zero-padded width. Returns the length
 * of what fitted. */
size_t text_format(char *out, size_t size, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
size_t text_format_list(char *out, size_t size, const char *format, va_list arguments);

/* A decimal number, or a hexadecimal one after 0x, or 0. Moves *text past it. */
uint64_t take_number(const char **text);
uint64_t number_after(const char *text, const char *label);
uint64_t nth_number(const char *text, int skip);
bool starts_with(const char *text, const char *prefix);
/* What strerror says of the errors that a disk gives. */
const char *error_text(int error);
