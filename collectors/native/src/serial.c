#include "serial.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "mpi_abi.h"
#include "recorder.h"

#define LEAST_CPU_NS 250000000

/* These only start other programs, and some of them work only while they have a single thread. */
static const char *const starters[] = {
    "bash",    "chrt",      "csh",     "dash",   "env",     "ksh",         "nice",   "nohup",
    "nsenter", "numactl",   "perf",    "setsid", "sh",      "srun",        "strace", "taskset",
    "tcsh",    "time",      "timeout", "zsh",    "bwrap",   "unshare",     "enroot", "podman",
    "docker",  "apptainer", "starter", "mpirun", "mpiexec", "singularity", "ch-run", "vapro"};

static bool is_serial;

static bool is_starter(void) {
    for (size_t i = 0; i < LENGTH(starters); i++)
        if (!strcmp(program_invocation_short_name, starters[i])) return true;
    return false;
}

static void record_edge(enum operation op) {
    struct thread *t = enter(op);
    if (!t) return;
    struct row row = {.site = site_number(op, NULL)};
    t->next_check = t->ring ? 0 : t->next_check;
    t->sampler.probed_at = 0;
    call_begin_at(t, &row);
    row.end = row.start = row.start ? row.start : now();
    emit(t, &row);
    call_end(t, &row);
}

bool serial_enable(void) {
    const char *setting = getenv("VAPRO_SERIAL");
    if (!setting || strcmp(setting, "1") || is_starter()) return false;
    /* A program that is linked with MPI is recorded from MPI_Init, when its rank is known. */
    if (abi.name) return false;
    release(is_serial, true);
    return true;
}

void serial_begin(void) { record_edge(OP_program_start); }

void serial_end(void) {
    if (acquire(is_serial) && local.thread && !local.thread->number) record_edge(OP_program_end);
}

void serial_disable(void) { release(is_serial, false); }

bool serial_is_idle(void) {
    return acquire(is_serial) && clock_ns(CLOCK_PROCESS_CPUTIME_ID) < LEAST_CPU_NS;
}
