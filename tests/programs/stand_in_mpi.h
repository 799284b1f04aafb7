/* For a stand-in MPI: what the collector knows MPICH's ABI by, and what it asks. The stand-in adds
 * its own PMPI_Get_library_version, PMPI_Comm_rank and PMPI_Comm_size. */
static int is_started;

int MPIR_Dup_fn(void) { return 0; }
int PMPI_Init(int *count, char ***words) { return is_started = 1, 0; }
int PMPI_Initialized(int *flag) { return *flag = is_started, 0; }
int PMPI_Finalized(int *flag) { return *flag = 0; }
int PMPI_Type_size_x(int type, long *size) { return *size = 1, 0; }
int PMPI_Comm_remote_size(int comm, int *size) { return *size = 0; }
int PMPI_Comm_test_inter(int comm, int *flag) { return *flag = 0; }
int PMPI_Comm_group(int comm, int *group) { return *group = 0; }
int PMPI_Comm_remote_group(int comm, int *group) { return *group = 0; }
int PMPI_Group_translate_ranks(int from, int n, const int *ranks, int to, int *out) { return 0; }
int PMPI_Group_free(int *group) { return 0; }
