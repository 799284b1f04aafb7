/* Communicators that the collector cannot see being made or freed, on three ranks. */
#include "tally.h"

static MPI_Comm inner;

/* Libraries keep a communicator of their own as an attribute of the user's. */
static int make_inner(MPI_Comm comm, int key, void *extra, void *in, void *out, int *copied) {
    *(void **)out = in, *copied = 1;
    return MPI_Comm_split(comm, 0, 0, &inner);
}

static int free_inner(MPI_Comm comm, int key, void *value, void *extra) {
    return inner == MPI_COMM_NULL ? MPI_SUCCESS : MPI_Comm_free(&inner);
}

static void through_a_library(MPI_Comm comm, int key) {
    MPI_Comm outer;
    int size, sum = 1;
    MPI_Comm_set_attr(comm, key, NULL);
    MPI_Comm_dup(comm, &outer);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, inner);
    MPI_Comm_size(comm, &size);
    CHECK(sum == size);
    MPI_Comm_free(&outer);
}

/* Only its members make it, so the ranks have made different numbers of communicators. */
static MPI_Comm pair_with_first(int rank, int other) {
    MPI_Group world, both;
    MPI_Comm pair = MPI_COMM_SELF;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 2, (int[]){0, other}, &both);
    if (rank == 0 || rank == other) MPI_Comm_create_group(MPI_COMM_WORLD, both, 0, &pair);
    return pair;
}

int main(int argc, char **argv) {
    int rank, key;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_create_keyval(make_inner, free_inner, &key, NULL);
    for (int other = 1; other < 3; other++) {
        MPI_Comm pair = pair_with_first(rank, other);
        if (pair != MPI_COMM_SELF) MPI_Barrier(pair), through_a_library(pair, key);
    }
    through_a_library(MPI_COMM_WORLD, key);
    return MPI_Finalize();
}
