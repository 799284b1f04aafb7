#include "tiny_mpi.h"

#include <string.h>

#include "../stand_in_mpi.h"

static __thread void (*next_callback)(void) __attribute__((tls_model("initial-exec")));

void inside_next_call(void (*callback)(void)) { next_callback = callback; }

static int call(void) {
    void (*callback)(void) = next_callback;
    next_callback = 0;
    if (callback) callback();
    return 0;
}

int MPI_Init(int *count, char ***words) { return is_started = 1, call(); }
int MPI_Finalize(void) { return call(); }
int MPI_Barrier(int comm) { return call(); }
int MPI_Send(const void *data, int count, int type, int peer, int tag, int comm) { return call(); }
int MPI_Iprobe(int peer, int tag, int comm, int *flag, void *status) { return *flag = 0, call(); }
int MPI_Waitall(int count, int *requests, void *statuses) { return call(); }

int PMPI_Get_library_version(char *text, int *length) { return strcpy(text, "tiny"), 0; }
int PMPI_Comm_rank(int comm, int *rank) { return *rank = 0; }
int PMPI_Comm_size(int comm, int *size) { return *size = 1, 0; }
