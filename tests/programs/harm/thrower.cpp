// Three sends fail with an exception from the error handler, and ten barriers follow each.
#include <mpi.h>

static void raise_error(MPI_Comm *, int *code, ...) { throw *code; }

int main(int count, char **words) {
    MPI_Errhandler handler;
    MPI_Init(&count, &words);
    MPI_Comm_create_errhandler(raise_error, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    for (int failure = 0; failure < 3; failure++) {
        try {
            MPI_Send(&count, 1, MPI_INT, 1000, 0, MPI_COMM_WORLD);
        } catch (int) {
            for (int i = 0; i < 10; i++) MPI_Barrier(MPI_COMM_WORLD);
        }
    }
    return MPI_Finalize();
}
