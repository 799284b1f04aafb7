#include "system.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "text.h"
#include "tsan.h"

/* Above the numbers that programs hard-code, and below the usual limit of 1024. */
#define FIRST_DESCRIPTOR 700
/* A recording names the job's files and functions, which is not for every user to read. */
#define FILE_MODE 0660

bool owned_adopt(struct owned_file *file, int fd) {
    struct stat status;
    file->fd = -1;
    if (fd < 0) return false;
    int high = (int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR);
    if (high >= 0) {
        syscall(SYS_close, fd);
        fd = high;
    }
    if (syscall(SYS_fstat, fd, &status)) return false;
    *file = (struct owned_file){fd, status.st_dev, status.st_ino};
    return true;
}

bool owned_open(struct owned_file *file, const char *path, int flags) {
    return owned_adopt(file,
                       (int)syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, FILE_MODE));
}

bool owned_intact(const struct owned_file *file) {
    struct stat status;
    return file->fd >= 0 && !syscall(SYS_fstat, file->fd, &status) &&
           status.st_dev == file->device && status.st_ino == file->inode;
}

void owned_close(struct owned_file *file) {
    if (owned_intact(file)) syscall(SYS_close, file->fd);
    file->fd = -1;
}

size_t read_text(const char *path, char *text, size_t size) {
    size_t used = 0;
    long fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        long got;
        while (used < size - 1 && (got = syscall(SYS_read, fd, text + used, size - 1 - used)) > 0)
            used += (size_t)got;
        syscall(SYS_close, fd);
    }
    text[used] = 0;
    return used;
}

void *allocate(size_t size) {
    int access = PROT_READ | PROT_WRITE, kind = MAP_PRIVATE | MAP_ANONYMOUS;
    /* The sanitizer must learn that whatever was at this address before is gone. */
    void *memory = THREAD_SANITIZED ? mmap(NULL, size, access, kind, -1, 0)
                                    : (void *)syscall(SYS_mmap, NULL, size, access, kind, -1, 0L);
    if (memory == MAP_FAILED) return NULL;
    /* A huge page would make a barely used buffer cost 2 MB. */
    syscall(SYS_madvise, memory, size, MADV_NOHUGEPAGE);
    return memory;
}

void deallocate(void *memory, size_t size) {
    if (memory && THREAD_SANITIZED) munmap(memory, size);
    if (memory && !THREAD_SANITIZED) syscall(SYS_munmap, memory, size);
}

void wait_for_change(uint32_t *value, uint32_t old, uint64_t timeout_ns) {
    struct timespec timeout = {(time_t)(timeout_ns / 1000000000), (long)(timeout_ns % 1000000000)};
    syscall(SYS_futex, value, FUTEX_WAIT_PRIVATE, old, &timeout);
}

void wake_waiters(uint32_t *value) { syscall(SYS_futex, value, FUTEX_WAKE_PRIVATE, INT_MAX); }

void warn(const char *format, ...) {
    char line[1024] = "vapro: ";
    size_t used = strlen(line);
    va_list arguments;
    va_start(arguments, format);
    text_format_list(line + used, sizeof line - used - 1, format, arguments);
    va_end(arguments);
    used = strlen(line);
    line[used++] = '\n';
    syscall(SYS_write, STDERR_FILENO, line, used);
}
