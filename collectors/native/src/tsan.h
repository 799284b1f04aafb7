/* In a program built with ThreadSanitizer, hides a stretch of the collector's work from it. The
 * sanitizer sees our calls of memcpy and strlen, but not the locks that order them, and would fail
 * the program for races that are none. */
#pragma once

#include "common.h"

void AnnotateIgnoreReadsBegin(const char *file, int line) __attribute__((weak));
void AnnotateIgnoreReadsEnd(const char *file, int line) __attribute__((weak));

/* Despite their names, the two cover writes too. */
INLINE void tsan_hide(void) {
    if (unlikely(AnnotateIgnoreReadsBegin)) AnnotateIgnoreReadsBegin("", 0);
}

INLINE void tsan_show(void) {
    if (unlikely(AnnotateIgnoreReadsEnd)) AnnotateIgnoreReadsEnd("", 0);
}

/* Whether the collector itself is built with the sanitizer, which then understands its lock. */
#ifdef __SANITIZE_THREAD__
#define THREAD_SANITIZED true
#else
#define THREAD_SANITIZED false
#endif
