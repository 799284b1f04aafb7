/* An interpreter looks up PyInit__C as it imports torch. Starting from there needs no
 * sitecustomize, no PYTHONPATH and no vapro installed. vapro_collectors/native.pyi describes the
 * functions, which use only Python's stable ABI. */
#include "bridge.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "drain.h"
#include "loader.h"
#include "notes.h"
#include "process.h"
#include "python_threads.h"
#include "queue.h"
#include "recorder.h"
#include "system.h"
#include "tables.h"

#define FASTCALL 0x80
#define FILE_INPUT 257
/* A thread that waited this long has slept, and that must not count against the next fragment. */
#define SLEPT_US 200
/* Shorter collections come many times a step, and are part of the code that causes them. */
#define LEAST_PAUSE_US 300
#define OLDEST_GENERATION 2

static const char bootstrap[] =
    "import sys, importlib.util as util\n"
    "spec = util.spec_from_file_location('_vapro', folder + '/__init__.py')\n"
    "sys.modules['_vapro'] = package = util.module_from_spec(spec)\n"
    "spec.loader.exec_module(package)\n"
    "__import__('_vapro.pytorch').pytorch.install()\n";

static struct {
    unsigned long long (*as_number)(void *);
    void *(*number)(unsigned long long);
    char *(*as_bytes)(void *);
    int (*differs)(void *, const char *);
    void *(*item)(void *, const char *);
    void *(*error)(void);
    void (*clear_error)(void);
    int (*holds_lock)(void);
    void *(*module)(const char *);
    void *(*names_of)(void *);
    int (*add_functions)(void *, void *);
    int (*add_text)(void *, const char *, const char *);
    void *(*run)(const char *, int, void *, void *, void *);
    void (*drop)(void *);
} api;

static const char *const operation_names[] = {
#define OPERATION(id, name, role, mode) name,
#include "operations.inc"
};

/* A site's number, with its operation above it. */
static uint64_t site(const uint64_t *a) {
    for (uint64_t op = OP_section_begin; op < OPERATIONS; op++)
        if (!strcmp(operation_names[op], (char *)a[0]))
            return op << 32 | site_of_fields((enum operation)op, (char *)a[1]);
    return 0;
}

static uint64_t define(const uint64_t *a) {
    NOTE(note, 1536);
    uint32_t number = new_object_number();
    note_format(&note, "{\"object\":%u%s", number, (char *)a[0]);
    note_submit(&note);
    return number;
}

static uint64_t describe(const uint64_t *a) {
    NOTE(note, 1536);
    note_format(&note, "{%s", (char *)a[0]);
    note_submit(&note);
    return 0;
}

static struct thread *own_thread(void) {
    if (is_nested() || !acquire(recording)) return NULL;
    return local.thread ? local.thread : thread_start();
}

static uint64_t thread(const uint64_t *a) {
    (void)a;
    struct thread *t = own_thread();
    return t ? t->number : 0;
}

static uint64_t begin(const uint64_t *a) {
    struct thread *t = own_thread();
    if (!t) return 0;
    struct row row = {.site = a[0] % SITE_NUMBERS, .object = a[1], .peer = a[2], .tag = a[3]};
    occupy();
    if (t->fold.row.count) fold_close(t, 0);
    call_open(t, &row);
    poke(t->is_in_python_call, true);
    leave();
    return row.start;
}

static uint64_t cancel(const uint64_t *a) {
    if (local.thread) poke(local.thread->open_call.site, 0);
    return (void)a, 0;
}

static uint64_t end(const uint64_t *a) {
    struct thread *t = (uint32_t)a[0] && a[0] >> 32 < OPERATIONS ? enter(a[0] >> 32) : NULL;
    if (!t) return 0;
    struct row row = {a[5], 0, a[6], a[0] % SITE_NUMBERS, a[1], a[2], a[3], a[4], 0};
    if (t->fold.row.count) fold_close(t, 0);
    if (!row.start) call_open(t, &row);
    /* Python code can run inside a call, and may have recorded something there. */
    uint64_t free_from = t->ring && t->head ? peek(t->ring[(t->head - 1) % RING_ROWS].end) : 0;
    if (row.start < free_from) row.start = free_from;
    row.end = !a[7] ? now() : a[7] > row.start ? a[7] : row.start;
    if (t->ring && row.end - row.start > ticks_of_us(SLEPT_US)) t->next_check = 0;
    poke(t->is_in_python_call, false), poke(t->uses_torch, true);
    emit(t, &row);
    call_end(t, &row);
    return row.end;
}

static uint64_t also(const uint64_t *a) {
    struct thread *t = own_thread();
    if (!t || !a[0]) return 0;
    occupy();
    emit(t, &(struct row){.start = a[0], .end = a[0], .request = a[1]});
    leave();
    return 0;
}

static uint64_t rows(const uint64_t *a) {
    if (is_nested()) return 0;
    occupy();
    queue_lock();
    if (!strcmp((char *)a[0], "device")) budget_raise_for_gpu();
    table_add_python_rows((char *)a[0], (uint64_t *)a[1], a[2], detail_account());
    queue_unlock();
    leave();
    return 0;
}

static void add_collection(uint64_t end, uint64_t ticks, uint64_t generation) {
    uint64_t row[] = {end, ns_of_ticks(ticks), generation};
    rows((uint64_t[]){(word) "pauses", (word)row, LENGTH(row)});
    struct thread *t = local.thread;
    if (!t || !t->summary || is_nested()) return;
    queue_lock();
    /* The rows before it go first, so that it falls into the right gap. */
    drain(t, false);
    off_cpu_add_collection(&t->summary->off_cpu, ticks, generation == OLDEST_GENERATION);
    queue_unlock();
}

static uint64_t ticks(const uint64_t *a) { return (void)a, now(); }

static uint64_t join(const uint64_t *a) {
    return a[1] ? process_start((int)a[0], (int)a[1], NULL, NULL)
                : acquire(recording) || process_start_plain();
}

static uint64_t finish(const uint64_t *a) { return (void)a, process_finish(), 0; }

/* name, how many arguments are bytes (they come first), and whether it works before recording */
#define FUNCTIONS(X)                                                                               \
    X(site, 2, false)                                                                              \
    X(define, 1, false)                                                                            \
    X(describe, 1, false)                                                                          \
    X(thread, 0, false)                                                                            \
    X(begin, 0, false)                                                                             \
    X(cancel, 0, false)                                                                            \
    X(end, 0, false)                                                                               \
    X(also, 0, false)                                                                              \
    X(rows, 2, false)                                                                              \
    X(ticks, 0, false)                                                                             \
    X(join, 0, true)                                                                               \
    X(finish, 0, true)

INLINE void *call(uint64_t (*target)(const uint64_t *), ssize_t texts, bool always, void **given,
                  ssize_t count) {
    uint64_t a[8] = {0};
    for (ssize_t i = 0; i < count && i < (ssize_t)LENGTH(a); i++)
        a[i] = i < texts ? (word)api.as_bytes(given[i]) : api.as_number(given[i]);
    if (api.error()) return NULL;
    int saved = errno;
    if (target == end && acquire(recording)) python_note_thread_names();
    uint64_t result = count >= texts && (always || acquire(recording)) ? target(a) : 0;
    errno = saved;
    return api.number(result);
}

#define X(name, texts, always)                                                                     \
    static void *python_##name(void *module, void **given, ssize_t count) {                        \
        return (void)module, call(name, texts, always, given, count);                              \
    }
FUNCTIONS(X)
#undef X

/* Python code here would run the job's signal handlers, and the collector drops what they raise. */
static void *python_collecting(void *module, void **given, ssize_t count) {
    static uint64_t began;
    uint64_t time = now();
    void *generation;
    if (count == 2 && !api.differs(given[0], "start")) {
        began = time;
    } else if (count == 2 && acquire(recording) && began &&
               time - began >= ticks_of_us(LEAST_PAUSE_US) &&
               (generation = api.item(given[1], "generation"))) {
        int saved = errno;
        add_collection(time, time - began, api.as_number(generation));
        errno = saved;
    }
    return (void)module, api.number(0);
}

static struct {
    const char *name;
    void *(*call)(void *, void **, ssize_t);
    int flags;
    const char *doc;
} methods[] = {
#define X(name, texts, always) {#name, python_##name, FASTCALL, NULL},
    FUNCTIONS(X){"collecting", python_collecting, FASTCALL, NULL}, {NULL, NULL, 0, NULL}};

static bool bind_api(void) {
    bool complete = true;
#define BIND(field, name)                                                                          \
    complete &= (api.field = (__typeof__(api.field))first_definition(name)) != NULL
    BIND(as_number, "PyLong_AsUnsignedLongLongMask");
    BIND(number, "PyLong_FromUnsignedLongLong");
    BIND(as_bytes, "PyBytes_AsString");
    BIND(differs, "PyUnicode_CompareWithASCIIString");
    BIND(item, "PyDict_GetItemString");
    BIND(error, "PyErr_Occurred");
    BIND(clear_error, "PyErr_Clear");
    BIND(holds_lock, "PyGILState_Check");
    BIND(module, "PyImport_AddModule");
    BIND(names_of, "PyModule_GetDict");
    BIND(add_functions, "PyModule_AddFunctions");
    BIND(add_text, "PyModule_AddStringConstant");
    BIND(run, "PyRun_StringFlags");
    BIND(drop, "Py_DecRef");
    return complete;
}

/* The package lies around the library, except in a development build. */
static const char *package_folder(char *path) {
    const char *setting = getenv("_VAPRO_PACKAGE");
    if (setting) return setting;
    if (!realpath(loader_own_path(), path)) return "";
    *strrchr(path, '/') = 0;
    return path;
}

static void start_collector(void) {
    static char path[PATH_MAX];
    const char *folder = package_folder(path);
    void *module = api.module("_vapro.native"), *result = NULL;
    if (module && !api.add_functions(module, methods) && !api.add_text(module, "folder", folder))
        result = api.run(bootstrap, FILE_INPUT, api.names_of(module), api.names_of(module), NULL);
    api.drop(result);
    api.clear_error();
    if (!result) warn("torch is not recorded: this Python cannot load the collector in %s", folder);
}

static bool started;

bool bridge_prepare(const char *symbol) {
    if (acquire(started) || strcmp(symbol, "PyInit__C") || !process_may_record()) return false;
    loader_read_objects();
    return first_definition("THPVariableClass") && bind_api();
}

void bridge_start(void) {
    int saved = errno;
    if (api.holds_lock() && !api.error() && !exchange(started, true)) start_collector();
    errno = saved;
}
