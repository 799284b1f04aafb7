/* A clock that moves only when it is told to, and an MPI whose ranks never meet. Each rank works
 * out for itself when the others would have arrived, so a day passes in seconds. */
#include <stdint.h>

#define WORLD 0x44000000
#define BYTE 0x4c000101

enum doing { RUNNING, ASLEEP, QUEUED };

/* The collector's writer gets a turn this often, by the fast clock. */
extern double writer_every_s;
/* What the next MPI call takes. */
extern double call_s;
/* Whether the process ends in the next allreduce, as if it had been killed there. */
extern int is_killed_in_call;

void pass(double seconds, enum doing doing);

int MPI_Init(int *, char ***);
int MPI_Finalize(void);
int MPI_Send(const void *data, int count, int type, int peer, int tag, int comm);
int MPI_Allreduce(const void *in, void *out, int count, int type, int operation, int comm);
