/* calls MODE N: prints the nanoseconds that one of about N calls takes, on a single rank. */
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    long calls = atol(argv[2]);
    double out[32] = {0}, in[32];
    int flag;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    double start = MPI_Wtime();
    if (!strcmp(argv[1], "collective")) {
        for (long i = 0; i < calls; i++)
            MPI_Allreduce(out, in, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    } else if (!strcmp(argv[1], "message")) {
        for (long i = 0; i < calls / 3; i++) {
            MPI_Irecv(in, 32, MPI_DOUBLE, 0, i % 7, MPI_COMM_WORLD, &request);
            MPI_Send(out, 1 + i % 32, MPI_DOUBLE, 0, i % 7, MPI_COMM_WORLD);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
    } else if (!strcmp(argv[1], "text")) {
        FILE *file = fopen("calls.out", "w");
        for (long i = 0; i < calls / 2; i++) fputs(argv[2], file), fputc('\n', file);
        fclose(file);
    } else if (!strcmp(argv[1], "write")) {
        int file = creat("calls.out", 0600);
        for (long i = 0; i < calls; i++)
            if (pwrite(file, out, sizeof out, 0) < 0) return 1;
    } else {
        MPI_Irecv(in, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, &request);
        for (long i = 0; i < calls; i++) MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
        MPI_Send(out, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    printf("ns %f\n", (MPI_Wtime() - start) * 1e9 / calls);
    return MPI_Finalize();
}
