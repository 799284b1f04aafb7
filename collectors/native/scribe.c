/* vapro-scribe PATH: writes one rank's file on its behalf, taking requests on standard input.
 *
 * A write to a hung file system often cannot be interrupted, and a process cannot end while one of
 * its threads is stuck in it. So the one that gets stuck must be another process.
 */
#include <dirent.h>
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
        /* An empty request asks to close, which on NFS is what shows the data to other hosts. */
        if (!request.size) owned_close(&file);
        struct write_reply reply = {(uint64_t)error, clock_ns(CLOCK_PROCESS_CPUTIME_ID)};
        send_all(STDIN_FILENO, &reply, sizeof reply);
    }
    return 0;
}
