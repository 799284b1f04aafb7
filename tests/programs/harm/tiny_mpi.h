/* An MPI of one rank with MPICH's ABI. It builds for any C library and with any sanitizer. */
#ifdef __cplusplus
extern "C" {
#endif

#define WORLD 0x44000000

int MPI_Init(int *, char ***);
int MPI_Finalize(void);
int MPI_Barrier(int comm);
int MPI_Send(const void *data, int count, int type, int peer, int tag, int comm);
int MPI_Iprobe(int peer, int tag, int comm, int *flag, void *status);
int MPI_Waitall(int count, int *requests, void *statuses);

/* Runs inside the thread's next call, as an error handler or a reduction would. */
void inside_next_call(void (*callback)(void));

#ifdef __cplusplus
}
#endif

#define SEND(tag) MPI_Send("", 1, 0x4c000101, 0, tag, WORLD)
