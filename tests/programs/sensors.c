/* sensors KIND STEPS [FAULT]: a loop that makes no calls, paced by CPU time. With -DWITH_MPI, each
 * step ends in a barrier. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif
#ifdef _OPENMP
#include <omp.h>
#endif

#define PLAIN __attribute__((no_instrument_function))
#define KIND(name) !strcmp(argv[1], name)
#define FAULT(name) (argc > 3 && !strcmp(argv[3], name))

static PLAIN double cpu_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static __attribute__((noinline)) int tiny(int x) { return x + 1; }

static PLAIN void burn(double seconds) {
    for (double end = cpu_seconds() + seconds; cpu_seconds() < end;)
        for (volatile int i = 0; i < 3000; i = tiny(i)) continue;
}

static __attribute__((noinline)) void sweep(void) { burn(0.005); }
static __attribute__((noinline)) void erratic(int step) { burn(0.0002 * (1 + step % 4 * 3)); }

#ifdef _OPENMP
static __attribute__((noinline)) long smooth(int step, double more) {
    long sum = 0;
#pragma omp parallel reduction(+ : sum)
    {
        burn(0.005 + more * omp_get_thread_num());
        sum += step;
    }
#pragma omp parallel for schedule(dynamic) reduction(+ : sum)
    for (int i = 0; i < 100; i++) sum += i;
    return sum;
}
#endif

static pthread_barrier_t meeting;

static PLAIN void *helper(void *core) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(atoi(core), &cores);
    pthread_setaffinity_np(pthread_self(), sizeof cores, &cores);
    for (;;) burn(0.005), pthread_barrier_wait(&meeting);
}

int main(int argc, char **argv) {
    int steps = atoi(argv[2]);
    long sum = 0;
    pthread_t thread;
#ifdef WITH_MPI
    MPI_Init(&argc, &argv);
#endif
    pthread_barrier_init(&meeting, NULL, 2);
    if (KIND("pthread")) pthread_create(&thread, NULL, helper, argv[3]);
    for (int step = 0; step < steps; step++) {
        if (step == steps / 3) printf("begin\n"), fflush(stdout);
#ifdef _OPENMP
        sum += smooth(step, 0.005 * (FAULT("uneven") && step >= steps / 3 && step < 2 * steps / 3));
#endif
        if (KIND("plain")) sweep(), erratic(step);
        if (KIND("pthread")) burn(0.005), pthread_barrier_wait(&meeting);
#ifdef WITH_MPI
        MPI_Barrier(MPI_COMM_WORLD);
#endif
    }
    printf("sum %ld\n", sum);
#ifdef WITH_MPI
    MPI_Finalize();
#endif
    return 0;
}
