/* stress MODE N: loads the collector, or ends badly, in the way that MODE names. */
#include <pthread.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "tally.h"

static long amount;
static int rank, size;
static pthread_barrier_t together;

static void *exchange(void *tag) {
    int got;
    MPI_Request request;
    pthread_barrier_wait(&together);
    for (long i = 0; i < amount; i++) {
        MPI_Irecv(&got, 1, MPI_INT, rank, (int)(long)tag, MPI_COMM_WORLD, &request);
        MPI_Send(&rank, 1, MPI_INT, rank, (int)(long)tag, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    pthread_barrier_wait(&together);
    return NULL;
}

static void threads(long count) {
    pthread_t all[100];
    pthread_barrier_init(&together, NULL, (unsigned)count);
    for (long i = 0; i < count; i++) pthread_create(&all[i], NULL, exchange, (void *)i);
    for (long i = 0; i < count; i++) pthread_join(all[i], NULL);
}

static void ring(long steps, int pause_us) {
    for (long i = 0; i < steps; i++) {
        MPI_Sendrecv_replace(&i, 1, MPI_LONG, (rank + 1) % size, 0, (rank + size - 1) % size, 0,
                             MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (pause_us) usleep(pause_us);
    }
}

static void print_peak_memory(void) {
    char line[200];
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, "VmHWM", 5)) fputs(line, stdout);
}

int main(int argc, char **argv) {
    int flag, level, index;
    const char *mode = argv[1];
    amount = atol(argv[2]);
#define IS(name) !strcmp(mode, name)
    int wanted = IS("threads") || IS("crowd") ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED;
    MPI_Init_thread(&argc, &argv, wanted, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (IS("threads") || IS("crowd")) {
        threads(IS("crowd") ? 100 : 8);
    } else if (IS("polls")) {
        MPI_Request request;
        MPI_Irecv(&level, 1, MPI_INT, rank, 0, MPI_COMM_WORLD, &request);
        for (long i = 0; i < amount; i++)
            MPI_Testany(1, &request, &index, &flag, MPI_STATUS_IGNORE);
        MPI_Send(&rank, 1, MPI_INT, rank, 0, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (IS("flood") || IS("long-flood")) {
        for (int part = 0; part < 100; part++)
            ring(amount / 100, 0), usleep(IS("flood") ? 0 : 50000);
    } else if (IS("close-all")) {
        ring(amount, 1000);
        for (int fd = 600; fd < 1000; fd++) dup2(STDOUT_FILENO, fd);
        ring(amount, 1000);
    } else {
        ring(amount, 1000);
        struct timespec end;
        clock_gettime(CLOCK_REALTIME, &end);
        printf("ended %ld.%09ld\n", end.tv_sec, end.tv_nsec);
        fflush(stdout);
        if (IS("kill")) raise(SIGKILL);
        if (IS("term")) raise(SIGTERM);
        if (IS("segfault")) raise(SIGSEGV);
        if (IS("exit")) _exit(3);
        if (IS("abort")) MPI_Abort(MPI_COMM_WORLD, 3);
        if (IS("stuck")) MPI_Recv(&flag, 1, MPI_INT, rank, 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    print_peak_memory();
    MPI_Finalize();
    if (IS("pthread-exit")) pthread_exit(NULL);
    return 0;
}
