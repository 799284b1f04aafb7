#include "output.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "disk.h"
#include "loader.h"
#include "text.h"

#define SCRIBE "/vapro-scribe"
#define STACK_BYTES 16384
#define RAW __attribute__((no_sanitize("address", "thread")))

static char path[PATH_MAX], program[PATH_MAX + sizeof SCRIBE];
static struct owned_file scribe = {.fd = -1}, file = {.fd = -1};
static uint64_t scribe_cpu_ns;
static _Alignas(16) char stacks[2][STACK_BYTES];

/* The same as clone, which ThreadSanitizer would take for a fork. */
int __clone(int (*run)(void *), void *stack, int flags, void *argument, ...);

void output_prepare(void) {
    if (realpath(loader_own_path(), program))
        strcpy(strrchr(program, '/'), SCRIBE);
    else
        *program = 0;
}

static RAW int become_scribe(void *socket) {
    char *arguments[] = {program, path, NULL}, *environment[] = {NULL};
    if (syscall(SYS_dup3, *(int *)socket, STDIN_FILENO, 0) >= 0)
        syscall(SYS_execve, program, arguments, environment);
    return 1;
}

/* The scribe is a grandchild, and its parent ends without a signal, so the job's wait() and SIGCHLD
 * never meet either. Sharing memory until the exec keeps RDMA registrations safe, unlike a fork. */
static RAW int spawn_scribe(void *socket) {
    return __clone(become_scribe, stacks[1] + STACK_BYTES, CLONE_VM | CLONE_VFORK, socket) < 0;
}

static bool adopts_orphans(void) {
    int reaper = 0;
    prctl(PR_GET_CHILD_SUBREAPER, &reaper);
    return reaper || getpid() == 1;
}

void output_start(const char *file_path) {
    int ends[2];
    text_format(path, sizeof path, "%s", file_path);
    if (adopts_orphans() || access(program, X_OK) ||
        syscall(SYS_socketpair, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return;
    owned_adopt(&scribe, ends[0]);
    int child = __clone(spawn_scribe, stacks[0] + STACK_BYTES, CLONE_VM | CLONE_VFORK, &ends[1]);
    if (child > 0) syscall(SYS_wait4, child, NULL, __WALL, NULL);
    syscall(SYS_close, ends[1]);
}

static bool tell_scribe(const void *data, size_t size, uint64_t offset, struct write_reply *reply) {
    struct write_request request = {offset, size};
    /* The job may have closed our descriptor and opened something of its own in its place. */
    if (owned_intact(&scribe) && send_all(scribe.fd, &request, sizeof request) &&
        send_all(scribe.fd, data, size) && receive_all(scribe.fd, reply, sizeof *reply)) {
        scribe_cpu_ns = reply->cpu_ns;
        return true;
    }
    owned_close(&scribe);
    return false;
}

int output_write(const void *data, size_t size, uint64_t offset) {
    struct write_reply reply;
    if (tell_scribe(data, size, offset, &reply)) return (int)reply.error;
    return size ? disk_write(&file, path, data, size, offset) : 0;
}

uint64_t output_ask(void) {
    struct write_reply reply;
    return tell_scribe(NULL, 0, ASK, &reply) ? reply.asked : 0;
}

struct space output_space(bool list_folder) {
    struct write_reply reply;
    if (tell_scribe(NULL, 0, list_folder ? MEASURE_AND_LIST : MEASURE, &reply)) return reply.space;
    return space_measure(path, list_folder);
}

bool output_search_tasks(const struct task_question *question, struct task_answer *answer) {
    struct write_reply reply;
    return tell_scribe(question, sizeof *question, SEARCH_TASKS, &reply) &&
           receive_all(scribe.fd, answer, sizeof *answer);
}

void output_stop(void) {
    output_write(NULL, 0, 0);
    owned_close(&scribe);
    owned_close(&file);
}

uint64_t output_cpu_ns(void) { return scribe_cpu_ns; }

void output_abandon(void) { owned_close(&scribe); }
