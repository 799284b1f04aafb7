#include "python_threads.h"

#include <sys/types.h>

#include "clock.h"
#include "loader.h"
#include "notes.h"

#define KNOWN_BITS 9
/* A program may start any number of threads. */
#define MAX_NOTES 400

static struct {
    void *(*modules)(void);
    void *(*item)(void *, const char *);
    int (*next_item)(void *, ssize_t *, void **, void **);
    void *(*attribute)(void *, const char *);
    uint64_t (*as_number)(void *);
    const char *(*utf8)(void *);
    void *(*error)(void);
    void (*clear_error)(void);
    void (*keep)(void *);
    void (*drop)(void *);
} api;

static bool usable, wanted;

void python_threads_bind(void) {
    bool complete = true;
#define BIND(field, name)                                                                          \
    complete &= (api.field = (__typeof__(api.field))first_definition(name)) != NULL
    BIND(modules, "PyImport_GetModuleDict");
    BIND(item, "PyDict_GetItemString");
    BIND(next_item, "PyDict_Next");
    BIND(attribute, "PyObject_GetAttrString");
    BIND(as_number, "PyLong_AsUnsignedLongLongMask");
    BIND(utf8, "PyUnicode_AsUTF8");
    BIND(error, "PyErr_Occurred");
    BIND(clear_error, "PyErr_Clear");
    BIND(keep, "Py_IncRef");
    BIND(drop, "Py_DecRef");
    release(usable, complete);
}

void python_want_thread_names(void) { poke(wanted, true); }

/* Plain attributes, where the public ones are properties: no Python code may run here, since it
 * would run the job's signal handlers. */
static void note_thread(uint64_t identity, void *thread) {
    static uint64_t known[1 << KNOWN_BITS];
    static int notes;
    void *id = api.attribute(thread, "_native_id");
    uint64_t number = id ? api.as_number(id) : 0;
    void *name = api.error() ? NULL : api.attribute(thread, "_name");
    const char *text = name ? api.utf8(name) : NULL;
    uint64_t *seen = &known[spread(number, KNOWN_BITS)];
    if (text && *seen != number && notes < MAX_NOTES) {
        NOTE(note, 1100);
        *seen = number, notes++;
        note_format(&note, "{\"python_thread\":%u,\"tid\":%lu,\"time\":%lu",
                    python_thread_key(identity), number, now());
        note_field(&note, "name", text);
        note_submit(&note);
    }
    api.drop(id), api.drop(name);
    api.clear_error();
}

void python_note_thread_names(void) {
    if (!peek(wanted) || !acquire(usable) || !exchange(wanted, false) || api.error()) return;
    void *module = api.item(api.modules(), "threading"), *identity, *thread;
    void *threads = module ? api.attribute(module, "_active") : NULL;
    for (ssize_t at = 0; threads && api.next_item(threads, &at, &identity, &thread);) {
        api.keep(thread);
        note_thread(api.as_number(identity), thread);
        api.drop(thread);
    }
    api.drop(threads);
    api.clear_error();
}
