#include "process.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "budget.h"
#include "depth.h"
#include "hooks.h"
#include "metadata.h"
#include "output.h"
#include "queue.h"
#include "recorder.h"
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
        *rank = atoi(rank_text), *size = atoi(size_text);
        return;
    }
}

/* The child of a rank has no writer, and another thread may have held our locks at the fork. */
static void in_forked_child(void) {
    if (!owner) return;
    recording = allowed = false;
    hooks_stop();
    output_abandon();
}

bool process_may_record(void) { return allowed; }

void process_decline(const char *reason) {
    int rank, size, saved = errno;
    char path[PATH_MAX];
    struct owned_file file;
    launcher_rank(&rank, &size);
    if (allowed && !rank) {
        warn("%s runs unrecorded: %s", program_invocation_short_name, reason);
        snprintf(path, sizeof path, "%s/unrecorded.txt", directory);
        if (owned_open(&file, path, O_WRONLY | O_CREAT | O_EXCL)) {
            syscall(SYS_write, file.fd, reason, strlen(reason));
            owned_close(&file);
        }
    }
    allowed = false;
    errno = saved;
}

bool process_start(int rank, int size, const char *abi_name, const char *mpi_version) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    int saved = errno;
    pthread_mutex_lock(&lock);
    if (allowed && !owner) {
        clock_start();
        counters_choose();
        depth_start(size);
        budget_start(writer_header_bytes());
        bool ready = queue_start() && threads_start();
        if (ready) metadata_describe_process();
        if (ready && writer_start(directory, rank)) {
            owner = getpid();
            release(recording, true);
        } else {
            process_decline("it has no memory or thread to spare");
        }
    }
    if (recording) metadata_describe_rank(rank, size, abi_name, mpi_version);
    pthread_mutex_unlock(&lock);
    if (recording) hooks_add_io();
    errno = saved;
    return recording;
}

bool process_start_plain(void) {
    int rank, size;
    launcher_rank(&rank, &size);
    return process_start(rank, size, NULL, NULL);
}

__attribute__((constructor)) static void on_load(void) {
    int saved = errno;
    const char *setting = getenv("VAPRO_DIR");
    if (!setting || !*setting || strlen(setting) >= sizeof directory) return;
    strcpy(directory, setting);
    allowed = true;
    pthread_atfork(NULL, NULL, in_forked_child);
    hooks_start();
    errno = saved;
}

__attribute__((destructor)) void process_finish(void) {
    allowed = false;
    /* A child of vfork or clone gets here without the fork handler. */
    if (!recording || getpid() != owner) return;
    if (!local.busy && local.thread && local.thread->fold.row.count) {
        local.busy = true;
        fold_close(local.thread, now());
    }
    recording = false;
    writer_finish();
}

/* A program built with AddressSanitizer otherwise refuses to start under any preload. */
EXPORT const char *__asan_default_options(void);
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
