/* Uses every family of MPI calls on four ranks and checks the results. Also builds as C++. */
#include "tally.h"

#define WORLD MPI_COMM_WORLD
static int rank, size, left, right;

static void messages(void) {
    int got[3], index, done, flag = 0, indices[2];
    MPI_Request requests[4];
    MPI_Status status;
    MPI_Message message;

    CALL(Irecv, got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[0]);
    CALL(Isend, &rank, 1, MPI_INT, right, 1, WORLD, &requests[1]);
    CALL(Waitall, 2, requests, MPI_STATUSES_IGNORE);
    CHECK(got[0] == left);

    CALL(Issend, &rank, 1, MPI_INT, right, 2, WORLD, &requests[0]);
    CALL(Probe, left, 2, WORLD, &status);
    CALL(Recv, got, 3, MPI_INT, MPI_ANY_SOURCE, 2, WORLD, MPI_STATUS_IGNORE);
    while (!flag) CALL(Test, &requests[0], &flag, MPI_STATUS_IGNORE);
    CHECK(got[0] == left && status.MPI_SOURCE == left);

    CALL(Sendrecv, &rank, 1, MPI_INT, left, 3, got, 1, MPI_INT, MPI_ANY_SOURCE, 3, WORLD, &status);
    CHECK(got[0] == right && status.MPI_TAG == 3);
    CALL(Send, &rank, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);

    CALL(Recv_init, got, 1, MPI_INT, left, 4, WORLD, &requests[0]);
    CALL(Send_init, &rank, 1, MPI_INT, right, 4, WORLD, &requests[1]);
    CALL(Startall, 2, requests);
    CALL(Waitany, 2, requests, &index, MPI_STATUS_IGNORE);
    CALL(Waitsome, 2, requests, &done, indices, MPI_STATUSES_IGNORE);
    CALL(Start, &requests[0]);
    CALL(Start, &requests[1]);
    for (flag = 0; !flag;) CALL(Testall, 2, requests, &flag, MPI_STATUSES_IGNORE);
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);

    CALL(Isend, &rank, 1, MPI_INT, right, 5, WORLD, &requests[0]);
    CALL(Mprobe, MPI_ANY_SOURCE, 5, WORLD, &message, MPI_STATUS_IGNORE);
    CALL(Mrecv, got, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
    CALL(Wait, &requests[0], MPI_STATUS_IGNORE);
    CHECK(got[0] == left);
    CALL(Barrier, WORLD);
}

static void collectives(void) {
    int sum = rank, all[4], ones[4] = {1, 1, 1, 1}, places[4] = {0, 1, 2, 3};
    MPI_Request request;
    MPI_Datatype absolute;
    MPI_Aint address;

    CALL(Allreduce, MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(sum == 6);
    all[rank] = rank;
    /* MPI ignores these types, so the collector must not look at them either. */
    if (rank == 0)
        CALL(Gather, MPI_IN_PLACE, 7, MPI_DATATYPE_NULL, all, 1, MPI_INT, 0, WORLD);
    else
        CALL(Gather, &rank, 1, MPI_INT, NULL, 7, MPI_DATATYPE_NULL, 0, WORLD);
    CALL(Scatterv, all, rank ? NULL : ones, places, MPI_INT, &sum, 1, MPI_INT, 0, WORLD);
    CHECK(sum == rank);
    CALL(Allgatherv, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all, ones, places, MPI_INT, WORLD);
    CALL(Alltoallv, places, ones, places, MPI_INT, all, ones, places, MPI_INT, WORLD);
    CALL(Reduce_scatter, all, &sum, ones, MPI_INT, MPI_SUM, WORLD);
    CALL(Scan, &rank, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    CALL(Ireduce, &rank, &sum, 1, MPI_INT, MPI_MAX, 1, WORLD, &request);
    CALL(Wait, &request, MPI_STATUS_IGNORE);

    MPI_Get_address(&sum, &address);
    MPI_Type_create_hindexed(1, ones, &address, MPI_INT, &absolute);
    MPI_Type_commit(&absolute);
    CALL(Bcast, MPI_BOTTOM, 1, absolute, 1, WORLD);
    CHECK(sum == 3);
    MPI_Type_free(&absolute);
#if MPI_VERSION >= 4
    CALL(Allreduce_init, &rank, &sum, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &request);
    for (int i = 0; i < 2; i++) CALL(Start, &request), CALL(Wait, &request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
    tally("MPI_Allreduce"), MPI_Allreduce_c(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD);
#endif
}

static void communicators(void) {
    MPI_Comm half, copy, between;
    int other, sum;
    CALL(Comm_split, WORLD, rank % 2, -rank, &half);
    CALL(Comm_dup, half, &copy);
    CALL(Allreduce, &rank, &sum, 1, MPI_INT, MPI_SUM, copy);
    CHECK(sum == 2 + 2 * (rank % 2));
    CALL(Intercomm_create, half, 0, WORLD, 3 - rank % 2, 9, &between);
    CALL(Sendrecv, &rank, 1, MPI_INT, rank < 2, 6, &other, 1, MPI_INT, rank < 2, 6, between,
         MPI_STATUS_IGNORE);
    CHECK(other == (rank ^ 1));
    CALL(Barrier, between);
    CALL(Barrier, MPI_COMM_SELF);
    CALL(Comm_free, &between), CALL(Comm_free, &copy), CALL(Comm_free, &half);
}

static void one_sided(void) {
    MPI_Win window;
    int *cell;
    CALL(Win_allocate, 64, sizeof *cell, MPI_INFO_NULL, WORLD, &cell, &window);
    CALL(Win_fence, 0, window);
    CALL(Put, &rank, 1, MPI_INT, right, 0, 1, MPI_INT, window);
    CALL(Win_fence, MPI_MODE_NOSUCCEED, window);
    CHECK(*cell == left);
    CALL(Win_lock, MPI_LOCK_SHARED, left, 0, window);
    CALL(Win_unlock, left, window);
    CALL(Win_free, &window);
}

static void shared_file(void) {
    static double block[1000];
    MPI_File file;
    CALL(File_open, WORLD, "shared.dat", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    CALL(File_write_at_all, file, rank * 8000, block, 1000, MPI_DOUBLE, MPI_STATUS_IGNORE);
    CALL(File_sync, file);
    CALL(File_read_at, file, rank * 8000, block, 500, MPI_DOUBLE, MPI_STATUS_IGNORE);
    CALL(File_close, &file);
}

int main(int argc, char **argv) {
    CALL(Init, &argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    left = (rank + size - 1) % size, right = (rank + 1) % size;
    for (int round = 0; round < 2; round++) messages(), collectives(), communicators();
    one_sided();
    shared_file();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(CALL(Send, &rank, 1, MPI_INT, size + 5, 0, WORLD) != MPI_SUCCESS);
    tally("MPI_Finalize");
    print_tallies();
    return MPI_Finalize();
}
