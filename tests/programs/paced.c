/* paced STEPS FAULT [MESSAGES]: 10 ms of CPU time a step, however fast the core is. In the middle
 * third of the steps, the last rank suffers FAULT. */
#include <fcntl.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "tally.h"

static char data[4 << 20];

static double cpu_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void work(double seconds) {
#pragma omp parallel
    for (double end = cpu_seconds() + seconds; cpu_seconds() < end;)
        for (volatile int i = 0; i < 2000; i++) continue;
}

static void touch_fresh_pages(double seconds) {
    for (double end = cpu_seconds() + seconds; cpu_seconds() < end;) {
        char *pages = mmap(NULL, 1 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (int at = 0; at < 1 << 20; at += 4096) pages[at] = 1;
        munmap(pages, 1 << 20);
    }
}

static void receive_into_buffer(int rank, int size, int fresh, int polls) {
    static _Alignas(1 << 16) char buffer[sizeof data];
    madvise(buffer, sizeof buffer, MADV_NOHUGEPAGE);
    if (fresh) CHECK(!madvise(buffer, sizeof buffer, MADV_DONTNEED));
    MPI_Request both[2];
    MPI_Status statuses[2];
    MPI_Irecv(buffer, sizeof buffer, MPI_CHAR, (rank + size - 1) % size, 0, MPI_COMM_WORLD, both);
    MPI_Isend(data, sizeof data, MPI_CHAR, (rank + 1) % size, 0, MPI_COMM_WORLD, both + 1);
    if (!polls) MPI_Waitall(2, both, statuses);
    for (int done = !polls; !done;) MPI_Testall(2, both, &done, statuses);
}

int main(int argc, char **argv) {
    int rank, size, steps = atoi(argv[1]), messages = argc > 3 ? atoi(argv[3]) : 1;
    const char *fault = argv[2];
#define IS(name) !strcmp(fault, name)
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int culprit = rank == size - 1, file = IS("io") ? creat(culprit ? "b" : "a", 0600) : -1;
    if (IS("once")) { /* each stretch of work comes only once */
        work(steps * 0.004);
        MPI_Barrier(MPI_COMM_WORLD);
        if (culprit) printf("begin %d\n", getpid()), fflush(stdout);
        work(steps * 0.004);
        if (culprit) printf("end\n"), fflush(stdout);
        MPI_Barrier(MPI_COMM_WORLD);
        steps /= 10, culprit = 0;
    }
    for (int step = 0; step < steps; step++) {
        int faulty = culprit && step >= steps / 3 && step < 2 * steps / 3;
        if (culprit && (step == steps / 3 || step == 2 * steps / 3))
            printf("%s %d\n", faulty ? "begin" : "end", getpid()), fflush(stdout);
        work(culprit && IS("imbalance") ? 0.02 : 0.01);
        if (faulty && IS("work")) work(0.01);
        if (faulty && IS("sleep")) usleep(10000);
        if (faulty && IS("faults")) touch_fresh_pages(0.01);
        if (culprit && IS("spikes") && step % 25 == 12) work(0.1);
        if (IS("io")) CHECK(pwrite(file, data, 1 << 16, 0) > 0);
        for (int i = 0; i < 3 * (IS("buffers") || IS("polled")); i++)
            receive_into_buffer(rank, size, faulty, IS("polled"));
        for (int i = 0; i < messages; i++)
            MPI_Sendrecv_replace(data, IS("network") ? 1 << 19 : 8, MPI_CHAR, (rank + 1) % size, 0,
                                 (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Allreduce(MPI_IN_PLACE, &faulty, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
