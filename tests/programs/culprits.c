/* culprits STEPS FAULT: steps of 4 ms of CPU time, whose messages all go through one helper. */
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "tally.h"

#define KEPT __attribute__((noinline))
#define IS(name) !strcmp(argv[2], name)

static volatile double sink;

static double cpu_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

#define BURN(seconds)                                                                              \
    for (double end = cpu_seconds() + (seconds); cpu_seconds() < end;)                             \
        for (int i = 0; i < 20000; i++) sink += 1

static KEPT void relax(void) { BURN(0.004); }
static KEPT void rebuild_table(void) { BURN(0.005); }
static KEPT void await_licence(void) { sink += usleep(4000); }

static KEPT void fill_pages(size_t bytes, int keeps) {
    volatile char *block = malloc(bytes);
    for (size_t at = 0; at < bytes; at += 4096) block[at] = 1;
    if (!keeps) free((void *)block);
}

static KEPT void swap(int peer, int tag_in, int tag_out) {
    char out = 0, in;
    MPI_Sendrecv(&out, 1, MPI_CHAR, peer, tag_out, &in, 1, MPI_CHAR, peer, tag_in, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    sink += in;
}

static KEPT void post_and_forget(int peer) {
    static char in;
    MPI_Request forgotten;
    sink += MPI_Irecv(&in, 1, MPI_CHAR, peer, 50, MPI_COMM_WORLD, &forgotten);
}

static KEPT void send_unasked(int peer) {
    sink += MPI_Send("", 1, MPI_CHAR, peer, 50, MPI_COMM_WORLD);
}

static KEPT void converge(void) {
    for (;;) sink += 1;
}

/* Its frame has no fixed size, so only the frame pointer leads out of it. */
static KEPT void refine(const char *how, int peer) {
    volatile char scratch[1000 + peer];
    scratch[peer] = 1;
    printf("stuck\n"), fflush(stdout);
    if (!strcmp(how, "spin")) converge();
    if (!strcmp(how, "pause")) pause();
    swap(peer, 41, 1);
    sink += scratch[peer];
}

int main(int argc, char **argv) {
    int rank, steps = atoi(argv[1]);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < steps; step++) {
        int faulty = rank == 1 && step >= steps / 3 && step < 2 * steps / 3;
        if (rank && step == steps / 3) printf("begin %d\n", getpid()), fflush(stdout);
        relax();
        if (faulty && IS("function")) rebuild_table();
        if (faulty && IS("sleep")) await_licence();
        if (faulty && (IS("spin") || IS("pause") || IS("tag"))) refine(argv[2], 0);
        if (IS("churn")) fill_pages(36 << 20, 0);
        if (rank && IS("leak")) fill_pages(1 << 20, 1);
        for (int i = 0; rank && i < 60 && IS("requests"); i++) post_and_forget(0);
        for (int i = 0; rank && i < 60 && IS("messages"); i++) send_unasked(0);
        for (int i = 0; i < 30; i++) swap(1 - rank, 1, 1);
        MPI_Allreduce(MPI_IN_PLACE, &faulty, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
