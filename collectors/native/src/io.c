#include "io.h"

#include <dirent.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "descriptors.h"
#include "files.h"
#include "recorder.h"

/* A run of small transfers is one row. It is cut by what was moved, not by how long that took, so
 * that equal rows stay equal work. */
#define SMALL_BYTES 4096
#define FOLD_BYTES (256 << 10)
#define FOLD_CALLS 4096
#define FOLD_GAP_US 20
/* After this many in a row, a run takes in those of other sites too. Then only one in so many of
 * the calls that stay in a stream's buffer is timed. */
#define LOOP_TRANSFERS 32
#define MAX_UNTIMED 64
/* Calls that move text do not say how much, and a line is taken to be shorter than this. */
#define LINE_BYTES 128

#define ARGUMENTS word a, word b, word c, word d, word e, word f
typedef word (*libc_call)(word, word, word, word, word, word);

static int fd_of(word stream) {
    int saved = errno, fd = stream ? fileno_unlocked((FILE *)stream) : -1;
    errno = saved;
    return fd;
}

#define MOVED(result) ((intptr_t)(result) > 0 ? (result) : 0)

/* symbol, the operation it counts as, its descriptor, the bytes moved given the result r, and for a
 * buffered call its stream and the bytes that it asks for */
#define TRANSFERS(X)                                                                               \
    X(read, read, a, MOVED(r), 0, 0)                                                               \
    X(__read_chk, read, a, MOVED(r), 0, 0)                                                         \
    X(write, write, a, MOVED(r), 0, 0)                                                             \
    X(pread, pread, a, MOVED(r), 0, 0)                                                             \
    X(pread64, pread, a, MOVED(r), 0, 0)                                                           \
    X(__pread_chk, pread, a, MOVED(r), 0, 0)                                                       \
    X(__pread64_chk, pread, a, MOVED(r), 0, 0)                                                     \
    X(pwrite, pwrite, a, MOVED(r), 0, 0)                                                           \
    X(pwrite64, pwrite, a, MOVED(r), 0, 0)                                                         \
    X(readv, readv, a, MOVED(r), 0, 0)                                                             \
    X(preadv, readv, a, MOVED(r), 0, 0)                                                            \
    X(preadv64, readv, a, MOVED(r), 0, 0)                                                          \
    X(preadv2, readv, a, MOVED(r), 0, 0)                                                           \
    X(preadv64v2, readv, a, MOVED(r), 0, 0)                                                        \
    X(writev, writev, a, MOVED(r), 0, 0)                                                           \
    X(pwritev, writev, a, MOVED(r), 0, 0)                                                          \
    X(pwritev64, writev, a, MOVED(r), 0, 0)                                                        \
    X(pwritev2, writev, a, MOVED(r), 0, 0)                                                         \
    X(pwritev64v2, writev, a, MOVED(r), 0, 0)                                                      \
    X(sendfile, sendfile, b, MOVED(r), 0, 0)                                                       \
    X(sendfile64, sendfile, b, MOVED(r), 0, 0)                                                     \
    X(copy_file_range, copy_file_range, c, MOVED(r), 0, 0)                                         \
    X(fsync, fsync, a, 0, 0, 0)                                                                    \
    X(fdatasync, fdatasync, a, 0, 0, 0)                                                            \
    X(fread, fread, fd_of(d), r *b, d, b *c)                                                       \
    X(fread_unlocked, fread, fd_of(d), r *b, d, b *c)                                              \
    X(__fread_chk, fread, fd_of(e), r *c, e, c *d)                                                 \
    X(__fread_unlocked_chk, fread, fd_of(e), r *c, e, c *d)                                        \
    X(fwrite, fwrite, fd_of(d), r *b, d, b *c)                                                     \
    X(fwrite_unlocked, fwrite, fd_of(d), r *b, d, b *c)                                            \
    X(fgets, fgets, fd_of(c), r ? strlen((char *)r) : 0, c, LINE_BYTES)                            \
    X(fgets_unlocked, fgets, fd_of(c), r ? strlen((char *)r) : 0, c, LINE_BYTES)                   \
    X(__fgets_chk, fgets, fd_of(d), r ? strlen((char *)r) : 0, d, LINE_BYTES)                      \
    X(getline, fgets, fd_of(c), MOVED(r), c, LINE_BYTES)                                           \
    X(getdelim, fgets, fd_of(d), MOVED(r), d, LINE_BYTES)                                          \
    X(__getdelim, fgets, fd_of(d), MOVED(r), d, LINE_BYTES)                                        \
    X(fputs, fputs, fd_of(b), (int)r >= 0 ? strlen((char *)a) : 0, b, LINE_BYTES)                  \
    X(fputs_unlocked, fputs, fd_of(b), (int)r >= 0 ? strlen((char *)a) : 0, b, LINE_BYTES)         \
    X(fputc, fputc, fd_of(b), (int)r >= 0, b, 1)                                                   \
    X(vfprintf, fprintf, fd_of(a), MOVED((int)r), a, LINE_BYTES)                                   \
    X(__vfprintf_chk, fprintf, fd_of(a), MOVED((int)r), a, LINE_BYTES)                             \
    X(fflush, fflush, fd_of(a), 0, 0, 0)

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

/* Whether a stream's buffer can take or give that much, so that the call cannot wait for storage.
 */
INLINE bool is_in_buffer(word stream, uint64_t size, enum operation op) {
    const FILE *file = (FILE *)stream;
    if (!file || size >= SMALL_BYTES) return false;
    if (op == OP_fread || op == OP_fgets)
        return file->_IO_read_end - file->_IO_read_ptr > (long)size;
    return file->_IO_write_end - file->_IO_write_ptr > (long)size;
}

/* Leaves the row without a start if the call is to be counted in the open fold, and not timed. */
INLINE struct thread *io_begin(enum operation op, void *from, int fd, bool is_buffered,
                               struct row *row) {
    uint32_t file = recorded_file(fd);
    struct thread *t = file ? enter(op) : NULL;
    if (!t) return NULL;
    *row = (struct row){.object = file};
    if (is_buffered && t->fold.untimed_transfers && t->fold.row.object == file) return t;
    row->site = site_number(op, from);
    if (t->fold.polls) fold_close(t, 0);
    call_open(t, row);
    return t;
}

/* Adds a timed transfer to the open fold, if it goes on with that. */
static bool fold_transfer(struct thread *t, const struct row *row) {
    struct fold *fold = &t->fold;
    struct row *run = &fold->row;
    uint64_t untimed = run->count - fold->timed_count, pause = elapsed(run->end, row->start);
    bool follows = run->count && run->object == row->object &&
                   pause < ticks_of_us(FOLD_GAP_US) + 2 * untimed * fold->period;
    t->small_transfers = follows ? t->small_transfers + 1 : 0;
    bool is_loop = t->small_transfers >= LOOP_TRANSFERS;
    if (!follows || (run->site != row->site && !is_loop)) return false;
    if (run->count >= FOLD_CALLS || run->bytes >= FOLD_BYTES) return false;
    run->end = row->end, run->bytes += row->bytes;
    fold->timed_count = ++run->count;
    if (is_loop && (untimed || !fold->period)) fold->period = pause / most(untimed, 1);
    fold->untimed_transfers = is_loop ? (uint32_t)least(FOLD_CALLS - run->count, MAX_UNTIMED) : 0;
    return true;
}

static void io_end_timed(struct thread *t, struct row *row) {
    row->end = now();
    bool is_small = row->bytes && row->bytes < SMALL_BYTES;
    if (!is_small || !fold_transfer(t, row)) {
        if (t->fold.row.count) fold_close(t, row->start);
        if (is_small)
            t->fold.row = *row, t->fold.row.count = t->fold.timed_count = 1;
        else
            emit(t, row);
    }
    call_end(t, row);
}

INLINE void io_end(struct thread *t, struct row *row, uint64_t bytes) {
    row->bytes = bytes;
    if (row->start) {
        io_end_timed(t, row);
        return;
    }
    /* A jump that gave the call up has closed the fold. */
    if (t->fold.untimed_transfers) {
        t->fold.untimed_transfers--;
        t->fold.row.count++;
        t->fold.row.bytes += bytes;
    }
    leave();
}

#define X(symbol, op, fd, bytes, stream, asked)                                                    \
    static word wrap_##symbol(ARGUMENTS) {                                                         \
        struct row row;                                                                            \
        bool is_buffered = is_in_buffer(stream, asked, OP_##op);                                   \
        struct thread *t = io_begin(OP_##op, CALLER, (int)(fd), is_buffered, &row);                \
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
        struct thread *t = file_is_known(fd) ? io_begin(OP_##op, CALLER, fd, false, &row) : NULL;  \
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
    bool is_buffered = is_in_buffer((word)stream, LINE_BYTES, OP_fprintf);                         \
    struct thread *t = io_begin(OP_fprintf, CALLER, fd_of((word)stream), is_buffered, &row);       \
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
