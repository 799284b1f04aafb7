/* A binding releases the interpreter lock just before it calls MPI. Hooking that release lets us
 * read the frame through Python's public API, on any version, without ever waiting for the lock. */
#include "python.h"

#include "loader.h"
#include "lock.h"
#include "python_threads.h"
#include "thread_state.h"

#define PLACE_BITS 12

static struct {
    void *(*frame)(void);
    void *(*code)(void *);
    int (*line)(void *);
    int (*position)(void *);
    void *(*lock_holder)(void);
    void *(*own_state)(void);
    int (*running)(void);
    void *(*error)(void);
    void (*clear_error)(void);
    void *(*attribute)(void *, const char *);
    const char *(*utf8)(void *);
    void (*drop)(void *);
} api;

static bool usable, is_permanent;
static int version;
static word code_type, runtime;
static struct python_place places[1 << PLACE_BITS];
static size_t place_count;
static __thread const struct python_place *released_at;

static int find_version(void) {
    const unsigned long *stated = (void *)first_definition("Py_Version");
    if (first_definition("_Py_DecRefShared")) return 0;
    if (stated) return *stated >> 16 & 0xff;
    return first_definition("Py_NewRef") ? 10 : 9;
}

void python_bind(void) {
    if (usable) return;
    bool complete = true;
#define BIND(field, name)                                                                          \
    complete &= (api.field = (__typeof__(api.field))first_definition(name)) != NULL
    BIND(frame, "PyEval_GetFrame");
    BIND(code, "PyFrame_GetCode");
    BIND(line, "PyFrame_GetLineNumber");
    BIND(own_state, "PyGILState_GetThisThreadState");
    BIND(running, "Py_IsInitialized");
    BIND(error, "PyErr_Occurred");
    BIND(clear_error, "PyErr_Clear");
    BIND(attribute, "PyObject_GetAttrString");
    BIND(utf8, "PyUnicode_AsUTF8");
    BIND(drop, "Py_DecRef");
    bool essentials = complete;
    BIND(lock_holder, "PyThreadState_GetUnchecked");
    if (!api.lock_holder) BIND(lock_holder, "_PyThreadState_UncheckedGet");
    /* The instruction's index is cheaper than its line, where there is a call for it. */
    BIND(position, "PyFrame_GetLasti");
    if (!api.position) api.position = api.line;
    version = find_version();
    code_type = first_definition("PyCode_Type"), runtime = first_definition("_PyRuntime");
    python_threads_bind();
    release(usable, essentials && api.lock_holder);
}

void python_bind_for_good(void) {
    if (first_definition("PyEval_GetFrame")) python_bind();
    release(is_permanent, usable);
}

/* The string lives as long as the code object, to which the table keeps a reference. */
static const char *text_of(void *code, const char *name) {
    void *value = api.attribute(code, name);
    const char *text = value ? api.utf8(value) : NULL;
    api.drop(value);
    if (!text) api.clear_error();
    return text ? text : "?";
}

static struct python_place *slot_for(void *code, int position) {
    size_t at = spread((word)code + ((word)position << 40), PLACE_BITS);
    for (;; at = (at + 1) % LENGTH(places)) {
        void *found = acquire(places[at].code);
        if (!found || (found == code && places[at].position == position)) return &places[at];
    }
}

static const struct python_place *current_place(void) {
    void *frame = api.running() && !api.error() ? api.frame() : NULL;
    if (!frame) return NULL;
    void *code = api.code(frame);
    int position = api.position(frame);
    struct python_place *place = slot_for(code, position);
    bool seen = acquire(place->code) == code;
    if (seen || peek(place_count) >= LENGTH(places) * 3 / 4) {
        api.drop(code);
        return seen ? place : NULL;
    }
    struct python_place fresh = {NULL, position, api.line(frame), text_of(code, "co_filename"),
                                 text_of(code, "co_name")};
    lock_take();
    if (!(place = slot_for(code, position))->code) {
        *place = fresh;
        release(place->code, code);
        poke(place_count, place_count + 1);
    }
    lock_drop();
    return place;
}

static void *wrap_save_thread(void) {
    if (acquire(recording) && acquire(usable)) {
        released_at = current_place();
        if (api.running()) python_note_thread_names();
    }
    return ((void *(*)(void))peek(python_hooks[0].next))();
}

struct hook python_hooks[] = {{"PyEval_SaveThread", (function)wrap_save_thread, NULL},
                              {NULL, NULL, NULL}};

const struct python_place *python_caller(void) {
    if (!acquire(usable) || !api.running()) return NULL;
    /* Not PyGILState_Check, which says yes to every thread once a subinterpreter exists. */
    void *holder = api.lock_holder();
    return holder && holder == api.own_state() ? current_place() : released_at;
}

word python_own_state(void) {
    return acquire(is_permanent) && api.running() ? (word)api.own_state() : 0;
}

word python_running_state(void) { return acquire(is_permanent) ? (word)api.lock_holder() : 0; }

int python_version(void) { return acquire(is_permanent) ? version : 0; }

word python_code_type(void) { return acquire(is_permanent) ? code_type : 0; }

word python_code_address(void) { return acquire(is_permanent) ? (word)api.frame : 0; }

bool python_is_in_runtime(word address, size_t runtime_bytes) {
    return acquire(is_permanent) && runtime && address - runtime < runtime_bytes;
}
