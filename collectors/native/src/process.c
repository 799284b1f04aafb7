#include "process.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "budget.h"
#include "depth.h"
#include "governor.h"
#include "hooks.h"
#include "loader.h"
#include "lock.h"
#include "metadata.h"
#include "output.h"
#include "queue.h"
#include "recorder.h"
#include "serial.h"
#include "share.h"
#include "text.h"
#include "threads.h"
#include "writer.h"

static char directory[PATH_MAX - 128];
static pid_t owner;
static bool allowed;

static const char *const launchers[][2] = {{"RANK", "WORLD_SIZE"},
                                           {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                           {"PMI_RANK", "PMI_SIZE"},
                                           {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};

static void launcher_rank(int *rank, int *size) {
    *rank = 0, *size = 1;
    for (size_t i = 0; i < LENGTH(launchers); i++) {
        const char *rank_text = getenv(launchers[i][0]), *size_text = getenv(launchers[i][1]);
        if (!rank_text || !size_text) continue;
        *rank = (int)nth_number(rank_text, 0), *size = (int)nth_number(size_text, 0);
        return;
    }
}

/* The child of a rank has no writer. The child of any other process may still become a rank. */
static void in_forked_child(void) {
    lock_reset();
    hooks_after_fork(owner);
    if (!owner) return;
    release(recording, false);
    release(allowed, false);
    output_abandon();
}

bool process_may_record(void) { return acquire(allowed); }

void process_decline(const char *reason) {
    int rank, size, saved = errno;
    char path[PATH_MAX];
    struct owned_file file;
    launcher_rank(&rank, &size);
    if (exchange(allowed, false) && !rank) {
        warn("%s is not recorded: %s", program_invocation_short_name, reason);
        text_format(path, sizeof path, "%s/unrecorded.txt", directory);
        if (owned_open(&file, path, O_WRONLY | O_CREAT | O_EXCL)) {
            syscall(SYS_write, file.fd, reason, strlen(reason));
            owned_close(&file);
        }
    }
    errno = saved;
}

static bool prepare(int size) {
    owner = getpid();
    lock_watch_forks(in_forked_child);
    clock_start();
    counters_choose();
    governor_start();
    depth_start(size);
    budget_start(writer_header_bytes());
    if (!queue_start()) return false;
    metadata_describe_process();
    writer_prepare();
    return true;
}

bool process_start(int rank, int size, const char *abi_name, const char *mpi_version) {
    int saved = errno;
    if (acquire(recording)) serial_disable();
    lock_take();
    bool first = acquire(allowed) && !owner;
    if (first) release(recording, prepare(size));
    if (acquire(recording)) {
        metadata_describe_rank(rank, size, abi_name, mpi_version);
        share_set_ranks(size);
    }
    lock_drop();
    /* These wait for the loader and the allocator, so no other thread may wait for them. */
    if (first && acquire(recording) && writer_start(directory, rank)) {
        hooks_add_io();
    } else if (first) {
        release(recording, false);
        process_decline("vapro could not allocate memory or start a thread");
    }
    errno = saved;
    return acquire(recording);
}

bool process_start_plain(void) {
    int rank, size;
    launcher_rank(&rank, &size);
    return process_start(rank, size, NULL, NULL);
}

bool process_allow(const char *folder) {
    if (!folder || !*folder || strlen(folder) >= sizeof directory) return false;
    strcpy(directory, folder);
    allowed = loader_start() && threads_start();
    if (allowed) pthread_atfork(NULL, NULL, in_forked_child);
    return allowed;
}

__attribute__((destructor)) void process_finish(void) {
    release(allowed, false);
    /* A child of vfork or clone gets here without the fork handler. */
    if (!acquire(recording) || getpid() != owner) return;
    serial_end();
    if (!is_nested() && local.thread && local.thread->fold.row.count) {
        occupy();
        fold_close(local.thread, 0);
        leave();
    }
    release(recording, false);
    writer_finish();
}
