/* Wrappers for POSIX and stdio calls. Like the MPI ones they pass machine words on unread. */
#include <dirent.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "descriptors.h"
#include "files.h"
#include "hooks.h"
#include "recorder.h"

/* A run of small transfers is one row. It is cut by what was moved, not by how long that took, so
 * that equal rows stay equal work. */
#define SMALL_BYTES 4096
#define FOLD_BYTES (256 << 10)
#define FOLD_CALLS 4096
#define FOLD_GAP_US 20

#define ARGUMENTS word a, word b, word c, word d, word e, word f
typedef word (*libc_call)(word, word, word, word, word, word);

static int fd_of(word stream) {
    int saved = errno, fd = stream ? fileno_unlocked((FILE *)stream) : -1;
    errno = saved;
    return fd;
}

#define MOVED(result) ((intptr_t)(result) > 0 ? (result) : 0)

/* symbol, the operation it counts as, its descriptor, and the bytes moved given the result r */
#define TRANSFERS(X)                                                                               \
    X(read, read, a, MOVED(r))                                                                     \
    X(__read_chk, read, a, MOVED(r))                                                               \
    X(write, write, a, MOVED(r))                                                                   \
    X(pread, pread, a, MOVED(r))                                                                   \
    X(pread64, pread, a, MOVED(r))                                                                 \
    X(__pread_chk, pread, a, MOVED(r))                                                             \
    X(__pread64_chk, pread, a, MOVED(r))                                                           \
    X(pwrite, pwrite, a, MOVED(r))                                                                 \
    X(pwrite64, pwrite, a, MOVED(r))                                                               \
    X(readv, readv, a, MOVED(r))                                                                   \
    X(preadv, readv, a, MOVED(r))                                                                  \
    X(preadv64, readv, a, MOVED(r))                                                                \
    X(preadv2, readv, a, MOVED(r))                                                                 \
    X(preadv64v2, readv, a, MOVED(r))                                                              \
    X(writev, writev, a, MOVED(r))                                                                 \
    X(pwritev, writev, a, MOVED(r))                                                                \
    X(pwritev64, writev, a, MOVED(r))                                                              \
    X(pwritev2, writev, a, MOVED(r))                                                               \
    X(pwritev64v2, writev, a, MOVED(r))                                                            \
    X(sendfile, sendfile, b, MOVED(r))                                                             \
    X(sendfile64, sendfile, b, MOVED(r))                                                           \
    X(copy_file_range, copy_file_range, c, MOVED(r))                                               \
    X(fsync, fsync, a, 0)                                                                          \
    X(fdatasync, fdatasync, a, 0)                                                                  \
    X(fread, fread, fd_of(d), r *b)                                                                \
    X(fread_unlocked, fread, fd_of(d), r *b)                                                       \
    X(__fread_chk, fread, fd_of(e), r *c)                                                          \
    X(__fread_unlocked_chk, fread, fd_of(e), r *c)                                                 \
    X(fwrite, fwrite, fd_of(d), r *b)                                                              \
    X(fwrite_unlocked, fwrite, fd_of(d), r *b)                                                     \
    X(fgets, fgets, fd_of(c), r ? strlen((char *)r) : 0)                                           \
    X(fgets_unlocked, fgets, fd_of(c), r ? strlen((char *)r) : 0)                                  \
    X(__fgets_chk, fgets, fd_of(d), r ? strlen((char *)r) : 0)                                     \
    X(getline, fgets, fd_of(c), MOVED(r))                                                          \
    X(getdelim, fgets, fd_of(d), MOVED(r))                                                         \
    X(__getdelim, fgets, fd_of(d), MOVED(r))                                                       \
    X(fputs, fputs, fd_of(b), (int)r >= 0 ? strlen((char *)a) : 0)                                 \
    X(fputs_unlocked, fputs, fd_of(b), (int)r >= 0 ? strlen((char *)a) : 0)                        \
    X(fputc, fputc, fd_of(b), (int)r >= 0)                                                         \
    X(vfprintf, fprintf, fd_of(a), MOVED((int)r))                                                  \
    X(__vfprintf_chk, fprintf, fd_of(a), MOVED((int)r))                                            \
    X(fflush, fflush, fd_of(a), 0)

/* symbol, operation, and the new descriptor given the result r */
#define OPENS(X)                                                                                   \
    X(open, open, r)                                                                               \
    X(open64, open, r)                                                                             \
    X(__open_2, open, r)                                                                           \
    X(__open64_2, open, r)                                                                         \
    X(openat, open, r)                                                                             \
    X(openat64, open, r)                                                                           \
    X(__openat_2, open, r)                                                                         \
    X(__openat64_2, open, r)                                                                       \
    X(creat, open, r)                                                                              \
    X(creat64, open, r)                                                                            \
    X(fopen, fopen, fd_of(r))                                                                      \
    X(fopen64, fopen, fd_of(r))                                                                    \
    X(freopen, fopen, fd_of(r))                                                                    \
    X(freopen64, fopen, fd_of(r))

#define CLOSES(X) X(close, close, a) X(fclose, fclose, fd_of(a))

/* Unrecorded calls after which a descriptor means something else. */
#define REPLACES(X)                                                                                \
    X(dup2, _, b) X(dup3, _, b) X(pclose, _, fd_of(a)) X(closedir, _, a ? dirfd((DIR *)a) : -1)

#define WRAPPED(X) TRANSFERS(X) OPENS(X) CLOSES(X) REPLACES(X) X(fprintf, _) X(__fprintf_chk, _)

enum {
#define X(symbol, ...) HOOK_##symbol,
    WRAPPED(X)
#undef X
};

#define NEXT(symbol) ((libc_call)peek(io_hooks[HOOK_##symbol].next))(a, b, c, d, e, f)

INLINE uint32_t recorded_file(int fd) {
    return fd < 0 || !acquire(recording) || is_nested() ? 0 : file_number(fd);
}

static struct thread *io_begin(enum operation op, void *from, int fd, struct row *row) {
    uint32_t file = recorded_file(fd);
    struct thread *t = file ? enter(op) : NULL;
    if (!t) return NULL;
    *row = (struct row){.site = site_number(op, from), .object = file};
    if (t->fold.polls) fold_close(t, now());
    call_open(t, row);
    return t;
}

static void io_end(struct thread *t, struct row *row, uint64_t bytes) {
    struct row *run = &t->fold.row;
    row->end = now();
    row->bytes = bytes;
    bool small = bytes && bytes < SMALL_BYTES;
    if (small && run->count && run->site == row->site && run->object == row->object &&
        run->count < FOLD_CALLS && run->bytes < FOLD_BYTES &&
        row->start - run->end < ticks_of_us(FOLD_GAP_US)) {
        run->end = row->end, run->bytes += bytes, run->count++;
    } else {
        if (run->count) fold_close(t, row->start);
        if (small)
            *run = *row, run->count = 1;
        else
            emit(t, row);
    }
    call_end(t, row);
}

#define X(symbol, op, fd, bytes)                                                                   \
    static word wrap_##symbol(ARGUMENTS) {                                                         \
        struct row row;                                                                            \
        struct thread *t = io_begin(OP_##op, CALLER, (int)(fd), &row);                             \
        WATCH_UNWINDING();                                                                         \
        word r = NEXT(symbol);                                                                     \
        if (t) io_end(t, &row, (uint64_t)(bytes));                                                 \
        return r;                                                                                  \
    }
TRANSFERS(X)
#undef X

static void opened(enum operation op, void *from, int fd, uint64_t start) {
    uint64_t end = now();
    file_forget(fd);
    uint32_t file = recorded_file(fd);
    struct thread *t = file ? enter(op) : NULL;
    if (!t) return;
    struct row row = {start, end, .site = site_number(op, from), .object = file};
    if (t->fold.row.count) fold_close(t, start);
    emit(t, &row);
    call_end(t, &row);
}

#define X(symbol, op, fd)                                                                          \
    static word wrap_##symbol(ARGUMENTS) {                                                         \
        uint64_t start = now();                                                                    \
        word r = NEXT(symbol);                                                                     \
        opened(OP_##op, CALLER, (int)(fd), start);                                                 \
        return r;                                                                                  \
    }
OPENS(X)
#undef X

#define X(symbol, op, descriptor)                                                                  \
    static word wrap_##symbol(ARGUMENTS) {                                                         \
        struct row row;                                                                            \
        int fd = (int)(descriptor);                                                                \
        struct thread *t = file_is_known(fd) ? io_begin(OP_##op, CALLER, fd, &row) : NULL;         \
        if (acquire(recording)) descriptors_closing(fd);                                           \
        WATCH_UNWINDING();                                                                         \
        word r = NEXT(symbol);                                                                     \
        file_forget(fd);                                                                           \
        if (t) io_end(t, &row, 0);                                                                 \
        return r;                                                                                  \
    }
CLOSES(X)
#undef X

#define X(symbol, op, descriptor)                                                                  \
    static word wrap_##symbol(ARGUMENTS) {                                                         \
        int fd = (int)(descriptor);                                                                \
        word r = NEXT(symbol);                                                                     \
        file_forget(fd);                                                                           \
        return r;                                                                                  \
    }
REPLACES(X)
#undef X

/* Variable arguments cannot be passed on, so these two go to libc's va_list forms. */
int __vfprintf_chk(FILE *stream, int flag, const char *format, va_list arguments);

#define PRINT(call)                                                                                \
    struct row row;                                                                                \
    struct thread *t = io_begin(OP_fprintf, CALLER, fd_of((word)stream), &row);                    \
    va_list arguments;                                                                             \
    va_start(arguments, format);                                                                   \
    WATCH_UNWINDING();                                                                             \
    int printed = call;                                                                            \
    va_end(arguments);                                                                             \
    if (t) io_end(t, &row, (uint64_t)MOVED(printed));                                              \
    return printed

static int wrap_fprintf(FILE *stream, const char *format, ...) {
    PRINT(vfprintf(stream, format, arguments));
}

static int wrap___fprintf_chk(FILE *stream, int flag, const char *format, ...) {
    PRINT(__vfprintf_chk(stream, flag, format, arguments));
}

struct hook io_hooks[] = {
#define X(symbol, ...) {#symbol, (function)wrap_##symbol, NULL},
    WRAPPED(X){NULL, NULL, NULL}};
