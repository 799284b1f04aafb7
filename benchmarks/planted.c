/* Preloaded, it plants a slow function in rank 1 of a program that cannot be rebuilt. While a file
 * named `faulty` exists, that function takes a third of the time. It runs in a signal handler. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static double seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

__attribute__((noinline)) static void rebuild_index(void) {
    for (double end = seconds() + 0.002; seconds() < end;)
        for (volatile int i = 0; i < 10000; i++) continue;
}

static void on_timer(int number) {
    int saved = errno;
    if (!access("faulty", F_OK)) rebuild_index();
    errno = saved;
}

__attribute__((constructor)) static void plant(void) {
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    if (!rank || strcmp(rank, "1") || !dlsym(RTLD_DEFAULT, "MPI_Init")) return;
    struct sigaction action = {.sa_handler = on_timer, .sa_flags = SA_RESTART};
    sigaction(SIGALRM, &action, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 6000}, {0, 6000}}, NULL);
}
