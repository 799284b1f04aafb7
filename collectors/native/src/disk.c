#include "disk.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool open_file(struct owned_file *file, char *path) {
    if (owned_open(file, path, O_WRONLY | O_CREAT) || errno != ENOENT) return file->fd >= 0;
    /* A node-local folder may not exist on this node yet. */
    int reason = ENOENT;
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        if (mkdir(path, 0770) && errno != EEXIST && errno != ENOENT) reason = errno;
        *slash = '/';
    }
    if (!owned_open(file, path, O_WRONLY | O_CREAT) && errno == ENOENT) errno = reason;
    return file->fd >= 0;
}

int disk_write(struct owned_file *file, char *path, const void *data, size_t size,
               uint64_t offset) {
    if (!owned_intact(file) && !open_file(file, path)) return errno;
    for (size_t done = 0; done < size;) {
        long count =
            syscall(SYS_pwrite64, file->fd, (char *)data + done, size - done, offset + done);
        if (count > 0)
            done += (size_t)count;
        else if (!count || errno != EINTR)
            return count ? errno : EIO;
    }
    return 0;
}

static bool move_all(long call, int socket, char *data, size_t size, int flags) {
    while (size) {
        long count = syscall(call, socket, data, size, flags, NULL, NULL);
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) return false;
        data += count, size -= (size_t)count;
    }
    return true;
}

bool send_all(int socket, const void *data, size_t size) {
    return move_all(SYS_sendto, socket, (char *)data, size, MSG_NOSIGNAL);
}

bool receive_all(int socket, void *data, size_t size) {
    return move_all(SYS_recvfrom, socket, data, size, 0);
}
