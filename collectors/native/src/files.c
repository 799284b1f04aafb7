#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lock.h"
#include "notes.h"
#include "text.h"

#define PATH_BITS 13
#define NOT_STORAGE UINT32_MAX

/* Asking the kernel on every call would cost a round trip on a parallel file system. */
static uint32_t by_descriptor[1 << 16];

static uint32_t number_of_path(const char *path) {
    static struct {
        uint64_t hash;
        uint32_t number;
    } slots[1 << PATH_BITS];
    static size_t count;
    size_t at;
    uint64_t hash;
    lock_take();
    for (bool overflowed = false;; overflowed = true, path = "(other files)") {
        hash = hash_text(path, strlen(path));
        at = spread(hash, PATH_BITS);
        while (slots[at].number && slots[at].hash != hash) at = (at + 1) % LENGTH(slots);
        if (slots[at].number || overflowed || count < LENGTH(slots) / 2) break;
    }
    if (!slots[at].number) {
        static char text[1024];
        struct note note = {text, 0, sizeof text};
        count++;
        slots[at].hash = hash;
        slots[at].number = new_object_number();
        note_format(&note, "{\"object\":%u", slots[at].number);
        note_field(&note, "path", path);
        note_submit(&note);
    }
    uint32_t number = slots[at].number;
    lock_drop();
    return number;
}

/* Files that the kernel makes up look regular too. */
static bool is_kernel_file(int fd, const char *path) {
    struct statfs system;
    if (!strncmp(path, "/proc/", 6) || !strncmp(path, "/sys/", 5) || !strncmp(path, "/memfd:", 7))
        return true;
    /* Elsewhere only an odd name is worth a statfs, which asks every server of a Lustre. */
    return *path != '/' && !syscall(SYS_fstatfs, fd, &system) &&
           (system.f_type == PROC_SUPER_MAGIC || system.f_type == ANON_INODE_FS_MAGIC);
}

static __attribute__((noinline)) uint32_t classify(int fd) {
    struct stat status;
    char link[32], path[1024] = "";
    if (syscall(SYS_fstat, fd, &status)) return 0;
    if (!S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode)) return NOT_STORAGE;
    text_format(link, sizeof link, "/proc/self/fd/%d", fd);
    if (syscall(SYS_readlinkat, AT_FDCWD, link, path, sizeof path - 1) < 0)
        strcpy(path, "(unnamed)");
    return is_kernel_file(fd, path) ? NOT_STORAGE : number_of_path(path);
}

uint32_t file_number(int fd) {
    bool cached = (size_t)fd < LENGTH(by_descriptor);
    uint32_t number = cached ? acquire(by_descriptor[fd]) : 0;
    if (!number) {
        int saved = errno;
        number = classify(fd);
        if (cached) release(by_descriptor[fd], number);
        errno = saved;
    }
    return number == NOT_STORAGE ? 0 : number;
}

void file_forget(int fd) {
    if (file_is_known(fd)) release(by_descriptor[fd], 0);
}

bool file_is_known(int fd) { return (size_t)fd < LENGTH(by_descriptor) && peek(by_descriptor[fd]); }
