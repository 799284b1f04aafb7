/* What the programs in this folder share. */
#define _GNU_SOURCE 1
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tiny_mpi.h"

#define CHECK(condition)                                                                           \
    if (!(condition)) dprintf(2, "line %d: %s\n", __LINE__, #condition), _exit(1)
#define LOAD(x) __atomic_load_n(&(x), __ATOMIC_ACQUIRE)
#define STORE(x, value) __atomic_store_n(&(x), value, __ATOMIC_RELEASE)
#define ADD(x, value) __atomic_add_fetch(&(x), value, __ATOMIC_ACQ_REL)

static inline int new_file(const char *name) {
    int fd = open(name, O_RDWR | O_CREAT | O_TRUNC, 0600);
    CHECK(fd >= 0);
    return fd;
}

static inline void on_signal(int number, void (*handler)(int), int flags) {
    struct sigaction action;
    memset(&action, 0, sizeof action);
    action.sa_handler = handler;
    action.sa_flags = SA_RESTART | flags;
    sigaction(number, &action, NULL);
}

/* SIGALRM every so many microseconds, or no more with 0. */
static inline void tick_every(long us) {
    struct itimerval timer = {{0, us}, {0, us}};
    setitimer(ITIMER_REAL, &timer, NULL);
}

static inline pthread_t spawn(void *(*run)(void *), const void *argument) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, run, (void *)argument));
    return thread;
}
