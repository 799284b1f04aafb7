/* The collector's only dealings with the dynamic loader. No wrapper comes here. */
#pragma once

#include <pthread.h>

#include "objects.h"

#define MAX_OBJECTS 2048

/* These are looked up at run time. They moved into libc in glibc 2.34, so a reference that was made
 * by the linker would suit only the versions on one side of that. */
extern struct thread_calls {
    int (*create)(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
    int (*join)(pthread_t, void **);
    int (*create_key)(pthread_key_t *, void (*)(void *));
    int (*set_key)(pthread_key_t, const void *);
} thread_calls;

/* Returns false with a C library whose loader is not understood. */
bool loader_start(void);
/* The path by which this library was loaded. */
const char *loader_own_path(void);

/* Runs `work` while no other thread is loading, relocating or unloading anything. It waits for just
 * what a dlsym would. Inside other such work it does nothing. */
void loader_run(void (*work)(void *), void *data);
/* For a forked child. Says whether another thread's work was cut short. */
bool loader_reset(void);

/* The rest is only for that work. */

/* Cheap, and changes with the list of objects, unless one is loaded again in the same place. */
uint64_t loader_digest(void);
/* Fills `loaded`, in load order. */
void loader_read_objects(void);
extern struct object loaded[MAX_OBJECTS];
extern size_t loaded_count;
/* The first definition in `loaded`, which for a global symbol is the one in use. */
word first_definition(const char *name);
