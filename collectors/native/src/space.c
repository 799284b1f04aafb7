#include "space.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "clock.h"
#include "text.h"

#define SUFFIX ".vapro"
#define MAX_FILES 4096
/* A live rank writes its heartbeat twice a second. */
#define LIVE_S 10

/* ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS and F2FS, on which no other host writes. */
static const uint32_t local_types[] = {0xef53,     0x58465342, 0x9123683e, 0x01021994,
                                       0x794c7630, 0x2fc12fc1, 0xf2f52010};

static bool is_rank_file(const char *name) {
    size_t length = strlen(name), suffix = strlen(SUFFIX);
    return length > suffix && !strcmp(name + length - suffix, SUFFIX);
}

static void add_files(struct space *space, const char *folder) {
    static _Alignas(struct dirent64) char entries[8192];
    long fd = syscall(SYS_openat, AT_FDCWD, folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC), size;
    if (fd < 0) return;
    time_t live_since = (time_t)(clock_ns(CLOCK_REALTIME) / 1000000000) - LIVE_S;
    int files = 0;
    while (files < MAX_FILES && (size = syscall(SYS_getdents64, fd, entries, sizeof entries)) > 0) {
        for (char *at = entries; at < entries + size;) {
            const char *name = at + offsetof(struct dirent64, d_name);
            unsigned short length;
            struct stat status;
            memcpy(&length, at + offsetof(struct dirent64, d_reclen), sizeof length);
            at += length;
            if (!is_rank_file(name) || syscall(SYS_newfstatat, fd, name, &status, 0)) continue;
            files++;
            space->used_bytes += (uint64_t)status.st_size;
            space->writers += status.st_mtime >= live_since;
        }
    }
    syscall(SYS_close, fd);
}

static bool go_up(char *path) {
    char *slash = strrchr(path, '/');
    if (!strcmp(path, "/") || !strcmp(path, ".")) return false;
    if (slash)
        slash[slash == path] = 0;
    else
        strcpy(path, ".");
    return true;
}

struct space space_measure(const char *path, bool list_folder) {
    static char folder[PATH_MAX];
    struct space space = {0};
    struct statfs system;
    text_format(folder, sizeof folder, "%s", path);
    go_up(folder);
    if (list_folder) add_files(&space, folder);
    while (syscall(SYS_statfs, folder, &system))
        if (errno != ENOENT || !go_up(folder)) return space;
    /* Some file systems, such as ramfs and many in user space, report no size. */
    space.known = system.f_blocks != 0;
    space.free_bytes = system.f_bavail * (uint64_t)(system.f_frsize ?: system.f_bsize);
    for (size_t i = 0; i < LENGTH(local_types); i++)
        space.is_local |= (uint32_t)system.f_type == local_types[i];
    return space;
}
