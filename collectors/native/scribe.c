/* vapro-scribe PATH: writes one rank's file on its behalf, taking requests on standard input.
 *
 * A write to a hung file system often cannot be interrupted, and a process cannot end while one of
 * its threads is stuck in it. So the one that gets stuck must be another process.
 */
#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "clock.h"
#include "disk.h"

/* A launcher waits until the rank's pipes are closed, also by us. */
static void close_inherited(void) {
    DIR *open_files = opendir("/proc/self/fd");
    for (struct dirent *entry; open_files && (entry = readdir(open_files));) {
        int fd = atoi(entry->d_name);
        if (fd > STDIN_FILENO && fd != dirfd(open_files)) close(fd);
    }
    if (open_files)
        closedir(open_files);
    else
        for (int fd = 1; fd < 1024; fd++) close(fd);
}

static uint64_t read_ask(const char *path) {
    char name[PATH_MAX], text[32];
    snprintf(name, sizeof name, "%s" ASK_SUFFIX, path);
    return read_text(name, text, sizeof text) ? nth_number(text, 0) : 0;
}

int main(int count, char **arguments) {
    static char data[128 << 10];
    struct owned_file file = {.fd = -1};
    struct write_request request;
    if (count != 2) return 2;
    close_inherited();
    while (receive_all(STDIN_FILENO, &request, sizeof request)) {
        int error = 0;
        for (size_t done = 0, part; done < request.size; done += part) {
            part = request.size - done < sizeof data ? request.size - done : sizeof data;
            if (!receive_all(STDIN_FILENO, data, part)) return 0;
            if (!error) error = disk_write(&file, arguments[1], data, part, request.offset + done);
        }
        /* On NFS, closing a descriptor is what shows the data to other hosts. */
        uint64_t asked = request.offset == ASK ? read_ask(arguments[1]) : 0;
        if (request.offset == ASK)
            close(dup(file.fd));
        else if (!request.size)
            owned_close(&file);
        struct write_reply reply = {(uint64_t)error, clock_ns(CLOCK_PROCESS_CPUTIME_ID), asked};
        send_all(STDIN_FILENO, &reply, sizeof reply);
    }
    return 0;
}
