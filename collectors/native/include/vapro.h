/* Marks sections of code for vapro, in programs that seldom communicate.
 *
 *     vapro_begin("sweep", cells);
 *     ...
 *     vapro_end("sweep");
 *
 * `work` is whatever the section's time should scale with, or 0. There is nothing to link (before
 * glibc 2.34, add -ldl), and without vapro the marks do nothing.
 */
#ifndef VAPRO_H
#define VAPRO_H

#include <dlfcn.h>
#include <string.h>

static inline void vapro_mark_(int begins, const char *name, double work) {
    static void *found;
    void (*mark)(int, const char *, size_t, double);
    void *address = __atomic_load_n(&found, __ATOMIC_RELAXED);
    if (!address) {
        /* A null handle searches the whole program. Our own address stands for "not there". */
        address = dlsym((void *)0, "vapro_mark_v1");
        if (!address) address = &found;
        __atomic_store_n(&found, address, __ATOMIC_RELAXED);
    }
    if (address == &found || !name) return;
    memcpy(&mark, &address, sizeof mark);
    mark(begins, name, strlen(name), work);
}

static inline void vapro_begin(const char *name, double work) { vapro_mark_(1, name, work); }
static inline void vapro_end(const char *name) { vapro_mark_(0, name, 0); }

#endif
