/* vapro-scribe PATH: writes one rank's file on its behalf, and looks for its competitors.
 * It takes requests on standard input.
 *
 * A write to a hung file system often cannot be interrupted, and a process cannot end while one of
 * its threads is stuck in it. So the one that gets stuck must be another process.
 */
#include <dirent.h>
#include <limits.h>
#include <poll.h>
#include <unistd.h>

#include "clock.h"
#include "disk.h"
#include "tasks.h"
#include "text.h"

#define LOOK_PAUSE_MS 3

/* A launcher waits until the rank's pipes are closed, also by us. */
static void close_inherited(void) {
    DIR *open_files = opendir("/proc/self/fd");
    for (struct dirent *entry; open_files && (entry = readdir(open_files));) {
        int fd = (int)nth_number(entry->d_name, 0);
        if (fd > STDIN_FILENO && fd != dirfd(open_files)) close(fd);
    }
    if (open_files)
        closedir(open_files);
    else
        for (int fd = 1; fd < 1024; fd++) close(fd);
}

static uint64_t read_ask(const char *path) {
    char name[PATH_MAX], text[32];
    text_format(name, sizeof name, "%s" ASK_SUFFIX, path);
    return read_text(name, text, sizeof text) ? nth_number(text, 0) : 0;
}

/* The C start-up code asks for the newest version of this function, which in glibc 2.34 began to
 * run a program's constructors itself. This program has none, so the first version will do. */
#ifdef __x86_64__
__asm__(".symver first_start_main, __libc_start_main@GLIBC_2.2.5");
#else
__asm__(".symver first_start_main, __libc_start_main@GLIBC_2.17");
#endif
int first_start_main(word, word, word, word, word, word, word);

int __wrap___libc_start_main(word a, word b, word c, word d, word e, word f, word g) {
    return first_start_main(a, b, c, d, e, f, g);
}

static bool search_tasks(void) {
    struct task_question question;
    struct {
        struct write_reply reply;
        struct task_answer answer;
    } both = {0};
    if (!receive_all(STDIN_FILENO, &question, sizeof question)) return false;
    tasks_search(&question, &both.answer);
    both.reply.cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    return send_all(STDIN_FILENO, &both, sizeof both);
}

/* Looks only while no request waits, so that no write is delayed. */
static bool receive_request(struct write_request *request) {
    struct pollfd input = {STDIN_FILENO, POLLIN, 0};
    while (tasks_wants_look() && !poll(&input, 1, LOOK_PAUSE_MS)) tasks_look_at_children();
    return receive_all(STDIN_FILENO, request, sizeof *request);
}

int main(int count, char **arguments) {
    static char data[128 << 10];
    struct owned_file file = {.fd = -1};
    struct write_request request;
    if (count != 2) return 2;
    close_inherited();
    while (receive_request(&request)) {
        if (request.offset == SEARCH_TASKS) {
            if (search_tasks()) continue;
            break;
        }
        int error = 0;
        for (size_t done = 0, part; done < request.size; done += part) {
            part = request.size - done < sizeof data ? request.size - done : sizeof data;
            if (!receive_all(STDIN_FILENO, data, part)) return 0;
            if (!error) error = disk_write(&file, arguments[1], data, part, request.offset + done);
        }
        struct write_reply reply = {.error = (uint64_t)error};
        if (request.offset == ASK) {
            reply.asked = read_ask(arguments[1]);
            /* On NFS, closing a descriptor is what shows the data to other hosts. */
            close(dup(file.fd));
        } else if (request.offset == MEASURE || request.offset == MEASURE_AND_LIST) {
            reply.space = space_measure(arguments[1], request.offset == MEASURE_AND_LIST);
        } else if (!request.size) {
            owned_close(&file);
        }
        reply.cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
        send_all(STDIN_FILENO, &reply, sizeof reply);
    }
    return 0;
}
