/* resting SECONDS: steps of 10 ms, mostly asleep, with about 5,000 calls a second. */
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, is_over = 0;
    double halo[64] = {0};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (double end = MPI_Wtime() + atof(argv[1]); !is_over;) {
        usleep(10000);
        for (int i = 0; i < 50; i++)
            MPI_Sendrecv_replace(halo, 64, MPI_DOUBLE, (rank + 1) % size, 0,
                                 (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        is_over = MPI_Wtime() > end;
        MPI_Allreduce(MPI_IN_PLACE, &is_over, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
