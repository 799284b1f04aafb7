#include "workers.h"

#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "queue.h"
#include "tables.h"
#include "text.h"

#define THREAD_BITS 11
#define MAX_ROWS 8
/* The fractions of the time that readings may take: always, and while the job is slow. */
#define CALM_FRACTION 10000
#define SLOW_FRACTION 1000
/* A thread gets a row if it waited for this fraction of the time. */
#define WAITED_FRACTION 20
#define CORE_FIELD 36

enum { TIME, SPAN, THREAD, CORE, CPU, QUEUED, WIDTH };

static struct totals {
    int id;
    uint64_t cpu_ns, queued_ns;
} known[1 << THREAD_BITS];

struct folder_entry {
    uint64_t inode, offset;
    uint16_t length;
    uint8_t type;
    char name[];
};

static uint64_t rows[MAX_ROWS][WIDTH];
static uint32_t row_count;

static const char *read_task_file(int id, const char *name) {
    static char text[1024];
    char path[64];
    text_format(path, sizeof path, "/proc/self/task/%d/%s", id, name);
    read_text(path, text, sizeof text);
    return text;
}

/* Keeps those that waited longest, in that order. */
static void add_row(const uint64_t *row) {
    uint32_t at = row_count < MAX_ROWS ? row_count++ : MAX_ROWS;
    for (; at && rows[at - 1][QUEUED] < row[QUEUED]; at--)
        if (at < MAX_ROWS) memcpy(rows[at], rows[at - 1], sizeof *rows);
    if (at < MAX_ROWS) memcpy(rows[at], row, sizeof *rows);
}

static void read_thread(int id, uint64_t time, uint64_t span_ns) {
    const char *text = read_task_file(id, "schedstat");
    /* Ids that were given out together never share an entry. */
    struct totals *before = &known[(size_t)id % LENGTH(known)];
    struct totals totals = {id, nth_number(text, 0), nth_number(text, 1)};
    if (before->id != id) *before = (struct totals){id, 0, 0};
    uint64_t queued_ns = least(elapsed(before->queued_ns, totals.queued_ns), span_ns);
    if (queued_ns > span_ns / WAITED_FRACTION) {
        uint64_t cpu_ns = least(elapsed(before->cpu_ns, totals.cpu_ns), span_ns);
        add_row((uint64_t[]){time, span_ns, (uint64_t)id, 0, cpu_ns, queued_ns});
    }
    *before = totals;
}

static void read_threads(int driver_id, uint64_t time, uint64_t span_ns) {
    static _Alignas(8) char listing[8192];
    long folder = syscall(SYS_openat, AT_FDCWD, "/proc/self/task", O_RDONLY | O_CLOEXEC);
    int own_id = (int)syscall(SYS_gettid);
    for (long size; (size = syscall(SYS_getdents64, folder, listing, sizeof listing)) > 0;) {
        const struct folder_entry *entry;
        for (long at = 0; at < size; at += entry->length) {
            entry = (void *)(listing + at);
            int id = (int)nth_number(entry->name, 0);
            if (id && id != driver_id && id != own_id) read_thread(id, time, span_ns);
        }
    }
    if (folder >= 0) syscall(SYS_close, folder);
}

struct held_worker workers_read(int driver_id, bool is_slow) {
    static uint64_t read_at, cost_ns;
    uint64_t time = now(), span_ns = ns_of_ticks(time - (read_at ?: clock_origin.ticks));
    if (span_ns < cost_ns * (is_slow ? SLOW_FRACTION : CALM_FRACTION))
        return (struct held_worker){0};
    uint64_t began_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    read_at = time, row_count = 0;
    read_threads(driver_id, time, span_ns);
    cost_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns;
    if (!row_count) return (struct held_worker){0};
    for (uint32_t i = 0; i < row_count; i++) {
        const char *fields = strrchr(read_task_file((int)rows[i][THREAD], "stat"), ')');
        rows[i][CORE] = fields && fields[1] ? nth_number(fields + 2, CORE_FIELD) : 0;
    }
    queue_lock();
    table_add(&(struct rows){TABLE_THREADS, 0, *rows, WIDTH, row_count, 0}, ACCOUNT_EVIDENCE);
    queue_unlock();
    return (struct held_worker){(int)rows[0][THREAD], (int)rows[0][CORE], rows[0][QUEUED], span_ns};
}
