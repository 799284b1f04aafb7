/* The collector is the real one. What it asks of the C library is answered here. */
#define _GNU_SOURCE
#include "fast.h"

#include <dlfcn.h>
#include <linux/futex.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>

#include "../stand_in_mpi.h"

#define SECOND 1000000000ul
#define UNIX_START (1798000000 * SECOND + 123456789)

double writer_every_s = 0.5, call_s;
int is_killed_in_call;

static uint64_t time_ns = 1000 * SECOND, cpu_ns, queued_ns, next_turn;
static long sleeps, preemptions;
static int is_over;
static __thread int is_main;
static sem_t writer_sleeps, writer_may_run;
static void *writer_waits_on;
static long (*real_syscall)(long, ...);

__attribute__((constructor)) static void start(void) {
    is_main = 1;
    sem_init(&writer_sleeps, 0, 0);
    sem_init(&writer_may_run, 0, 0);
}

int clock_gettime(clockid_t clock, struct timespec *out) {
    uint64_t ns = clock == CLOCK_REALTIME ? UNIX_START + time_ns : time_ns;
    if (clock == CLOCK_THREAD_CPUTIME_ID) ns = is_main ? cpu_ns : 0;
    if (clock == CLOCK_PROCESS_CPUTIME_ID) ns = cpu_ns;
    *out = (struct timespec){(time_t)(ns / SECOND), (long)(ns % SECOND)};
    return 0;
}

static int is_writer(void) {
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    return !strcmp(name, "vapro");
}

long syscall(long number, long a, long b, long c, long d, long e, long f) {
    if (number == SYS_getrusage) {
        *(struct rusage *)b = (struct rusage){.ru_nvcsw = sleeps, .ru_nivcsw = preemptions};
        return 0;
    }
    if (number == SYS_pread64 && is_main) return sprintf((char *)b, "0 %lu 0\n", queued_ns);
    if (number == SYS_rt_sigprocmask) return 0; /* no signal comes, and it would take most time */
    if (number == SYS_futex && !is_over) {
        if (b == FUTEX_WAKE_PRIVATE && (void *)a == writer_waits_on) next_turn = 0;
        if (b == FUTEX_WAIT_PRIVATE && !((struct timespec *)d)->tv_sec && is_writer()) {
            writer_waits_on = (void *)a;
            sem_post(&writer_sleeps);
            sem_wait(&writer_may_run);
            return 0;
        }
    }
    if (!real_syscall) real_syscall = (long (*)(long, ...))dlsym(RTLD_NEXT, "syscall");
    return real_syscall(number, a, b, c, d, e, f);
}

/* With PAUSE_EVERY_S, the clock stops that often: it writes a line, and waits for one. */
static void pause_if_due(void) {
    static uint64_t next_pause;
    const char *every_s = getenv("PAUSE_EVERY_S");
    if (!every_s || time_ns < next_pause) return;
    char line = '\n';
    if (next_pause) syscall(SYS_write, 1, (long)&line, 1, 0, 0, 0);
    if (next_pause && syscall(SYS_read, 0, (long)&line, 1, 0, 0, 0) != 1) _Exit(0);
    next_pause = (next_pause ? next_pause : time_ns) + (uint64_t)atoi(every_s) * SECOND;
}

static void give_writer_a_turn(void) {
    static int has_slept;
    if (!has_slept++) sem_wait(&writer_sleeps);
    uint64_t every = (uint64_t)(writer_every_s * SECOND);
    next_turn = time_ns + every - (UNIX_START + time_ns) % every;
    sem_post(&writer_may_run);
    sem_wait(&writer_sleeps);
    pause_if_due();
}

void pass(double seconds, enum doing doing) {
    sleeps += doing == ASLEEP, preemptions += doing == QUEUED;
    for (uint64_t left = (uint64_t)(seconds * SECOND + 0.5), part; left; left -= part) {
        if (time_ns >= next_turn) give_writer_a_turn();
        part = left < next_turn - time_ns ? left : next_turn - time_ns;
        time_ns += part;
        if (doing == RUNNING) cpu_ns += part;
        if (doing == QUEUED) queued_ns += part;
    }
}

int MPI_Init(int *count, char ***words) { return is_started = 1, 0; }

int MPI_Finalize(void) {
    is_over = 1;
    sem_post(&writer_may_run);
    return 0;
}

int MPI_Send(const void *data, int count, int type, int peer, int tag, int comm) {
    return pass(call_s, RUNNING), 0;
}

int MPI_Allreduce(const void *in, void *out, int count, int type, int operation, int comm) {
    pass(call_s, RUNNING);
    if (is_killed_in_call) _Exit(0);
    return 0;
}

int PMPI_Get_library_version(char *text, int *length) { return strcpy(text, "fast"), 0; }
int PMPI_Comm_rank(int comm, int *rank) {
    return *rank = comm == WORLD ? atoi(getenv("PMI_RANK")) : 0, 0;
}
int PMPI_Comm_size(int comm, int *size) {
    return *size = comm == WORLD ? atoi(getenv("PMI_SIZE")) : 1, 0;
}
