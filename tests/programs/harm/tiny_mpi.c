#include "tiny_mpi.h"

#include <string.h>

static int started;
static __thread void (*next_callback)(void) __attribute__((tls_model("initial-exec")));

void inside_next_call(void (*callback)(void)) { next_callback = callback; }

static int call(void) {
    void (*callback)(void) = next_callback;
    next_callback = 0;
    if (callback) callback();
    return 0;
}

int MPI_Init(int *count, char ***words) { return started = 1, call(); }
int MPI_Finalize(void) { return call(); }
int MPI_Barrier(int comm) { return call(); }
int MPI_Send(const void *data, int count, int type, int peer, int tag, int comm) { return call(); }
int MPI_Iprobe(int peer, int tag, int comm, int *flag, void *status) { return *flag = 0, call(); }
int MPI_Waitall(int count, int *requests, void *statuses) { return call(); }

/* What the collector knows the ABI by, and what it asks. */
int MPIR_Dup_fn(void) { return 0; }
int PMPI_Init(int *count, char ***words) { return started = 1, 0; }
int PMPI_Initialized(int *flag) { return *flag = started, 0; }
int PMPI_Finalized(int *flag) { return *flag = 0; }
int PMPI_Get_library_version(char *text, int *length) { return strcpy(text, "tiny"), 0; }
int PMPI_Type_size_x(int type, long *size) { return *size = 1, 0; }
int PMPI_Comm_rank(int comm, int *rank) { return *rank = 0; }
int PMPI_Comm_size(int comm, int *size) { return *size = 1, 0; }
int PMPI_Comm_remote_size(int comm, int *size) { return *size = 0; }
int PMPI_Comm_test_inter(int comm, int *flag) { return *flag = 0; }
int PMPI_Comm_group(int comm, int *group) { return *group = 0; }
int PMPI_Comm_remote_group(int comm, int *group) { return *group = 0; }
int PMPI_Group_translate_ranks(int from, int n, const int *ranks, int to, int *out) { return 0; }
int PMPI_Group_free(int *group) { return 0; }
