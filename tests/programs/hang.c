/* hang KIND: 100 quick steps, and then rank 1 goes astray in that way. */
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "tally.h"

#define IS(name) !strcmp(argv[1], name)

int main(int argc, char **argv) {
    int rank, size, value = 0, done;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    for (int step = 0; step < 1000000; step++) {
        usleep(8000); /* the collector must have written once before a rank stops */
        if (step == 100 && rank == 1) {
            printf("%d\n", getpid()), fflush(stdout);
            if (IS("stopped") || IS("chain") || IS("polling")) raise(SIGSTOP);
            if (IS("absent")) MPI_Iprobe(0, 7, MPI_COMM_WORLD, &done, MPI_STATUS_IGNORE), pause();
            if (IS("mismatch")) MPI_Barrier(MPI_COMM_WORLD);
            if (IS("early")) break;
            for (int file = creat("progress", 0600); IS("busy"); usleep(100000))
                CHECK(write(file, argv[1], 1) == 1 && !fsync(file));
        }
        if (step == 100 && IS("phase")) pause();
        if (step == 100 && IS("deadlock"))
            MPI_Recv(&value, 1, MPI_INT, next, 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (IS("chain") || IS("polling")) {
            MPI_Irecv(&value, 1, MPI_INT, previous, 0, MPI_COMM_WORLD, &request);
            MPI_Send(&step, 1, MPI_INT, next, 0, MPI_COMM_WORLD);
            for (done = IS("chain"); !done; usleep(1000))
                MPI_Test(&request, &done, MPI_STATUS_IGNORE);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else {
            MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
        }
    }
    return MPI_Finalize();
}
