#include "hooks.h"

#include <dlfcn.h>
#include <string.h>

#include "escapes.h"
#include "io.h"
#include "loader.h"
#include "modules.h"
#include "mpi_abi.h"
#include "python.h"
#include "sensor_hooks.h"
#include "sensors.h"
#include "text.h"
#include "trampolines.h"

#define INDEX_BITS 12
#define PATCHED_BITS 12

function real_dlsym, fortran_targets[FORTRAN_THUNKS];

static struct hook loader_hooks[] = {{"dlsym", dlsym_trampoline, NULL}, {NULL, NULL, NULL}};

/* An object that has been patched. If it is loaded again in the same place, only the value in one
 * of its slots shows that. */
struct patched {
    uint64_t digest;
    word *slot, value;
};

static bool enabled;
/* Set once, before `enabled`. */
static struct starting_hooks starting;

/* All of this is used only inside loader_run. */
static struct patched patched[1 << PATCHED_BITS];
static size_t startup_count, patched_count, thunk_count;
static uint64_t list_seen;
static struct hook *by_name[1 << INDEX_BITS];
static const struct object *mpi_library;
static bool mpi_added;

static void forget_patched(void) {
    if (patched_count) memset(patched, 0, sizeof patched);
    patched_count = list_seen = 0;
}

static struct hook **index_slot(const char *name) {
    size_t at = spread(hash_text(name, strlen(name)), INDEX_BITS);
    while (by_name[at] && strcmp(by_name[at]->name, name)) at = (at + 1) % LENGTH(by_name);
    return &by_name[at];
}

static void add_hooks(struct hook *hooks) {
    for (; hooks->name; hooks++) *index_slot(hooks->name) = hooks;
    forget_patched();
}

static bool is_mpi_name(const char *name) { return starts_with(name + (*name == 'P'), "MPI_"); }

/* What the loader would bind a name to, or 0 where that depends on scopes that we cannot see. */
static word certain_target(const char *name) {
    word found = 0;
    for (size_t i = 0; i < loaded_count; i++) {
        word address = object_symbol(&loaded[i], name);
        if (address && found) return 0;
        if (address && i < startup_count) return address;
        if (address) found = address;
    }
    return found;
}

/* Where a slot leads. Until its first call, a lazy slot points back into its own object. */
static word slot_target(const struct object *object, const struct import *import) {
    word value = *import->slot;
    bool lazy = import->kind == IMPORT_CALL && object_contains(object, value);
    return lazy ? certain_target(import->name) : value;
}

static word expected_target(const char *name) {
    word target = certain_target(name);
    return !target && mpi_library && is_mpi_name(name) ? object_symbol(mpi_library, name) : target;
}

/* The MPI's own calls are not the program's. Open MPI keeps part of itself in plugins. */
static bool is_inside_mpi(const struct object *object) {
    const char *slash = strrchr(object->path, '/'), *file = slash ? slash + 1 : object->path;
    return object == mpi_library || starts_with(file, "mca_") || starts_with(file, "libmca_");
}

/* Whether a name such as mpi_send_ or mpi_send_f08ts_ is the Fortran form of a recorded call. */
static bool is_fortran_call(const char *name) {
    char c_name[64] = "MPI_";
    name += *name == 'p';
    if (!starts_with(name, "mpi_") || strlen(name) >= sizeof c_name) return false;
    strcpy(c_name + 4, name + 4);
    c_name[4] = c_name[4] >= 'a' ? (char)(c_name[4] - 'a' + 'A') : c_name[4];
    char *end = strstr(c_name, "_f08");
    if (!end) end = c_name + strlen(c_name);
    while (end[-1] == '_') end--;
    *end = 0;
    return *index_slot(c_name) != NULL;
}

/* The C wrapper records a Fortran call; a thunk only tells it where the user's code called from. */
static void patch_fortran(const struct object *object, const struct import *import) {
    word target = slot_target(object, import), first = (word)fortran_thunks;
    if (!target || target != certain_target(import->name)) return;
    size_t i = 0;
    while (i < thunk_count && (word)fortran_targets[i] != target) i++;
    if (i == FORTRAN_THUNKS) return;
    if (i == thunk_count) fortran_targets[thunk_count++] = (function)target;
    object_overwrite(object, import->slot, first + i * THUNK_SIZE);
}

static bool comes_from_libc(const char *name) {
    for (size_t i = 0; i < loaded_count; i++)
        if (object_symbol(&loaded[i], name)) return starts_with(loaded[i].soname, "libc.");
    return false;
}

static bool applies(const struct hook *hook, const struct object *object, struct import *import) {
    if (hook == python_hooks) return abi.name && is_python_binding(object);
    if (hook == loader_hooks) return true;
    /* With an unknown MPI only its start is watched, to warn. */
    if (is_mpi_name(hook->name))
        return !is_inside_mpi(object) && (abi.name || strstr(hook->name, "MPI_Init"));
    /* The first two cannot call on to another tool's wrapper. Old programs have a getline of their
     * own, with other arguments. */
    bool only_libc = !strcmp(hook->name, "fprintf") || !strcmp(hook->name, "__fprintf_chk") ||
                     !strcmp(hook->name, "getline");
    if (only_libc && !comes_from_libc(hook->name)) return false;
    /* An address that the program took must stay equal to the copies that it has made by now. MPI's
     * and dlsym's are replaced as a library loads, before there are copies. */
    return import->kind == IMPORT_CALL ||
           (import->kind == IMPORT_ADDRESS && object_lacks_call_slots(object));
}

static void patch_import(const struct object *object, struct import *import, struct hook *hook) {
    if (*import->slot == (word)hook->wrapper || !applies(hook, object, import)) return;
    if (!hook->next) poke(hook->next, (function)expected_target(hook->name));
    /* A slot that leads elsewhere is unresolved, another MPI's or another tool's. */
    if (hook->next && slot_target(object, import) == (word)hook->next)
        object_overwrite(object, import->slot, (word)hook->wrapper);
}

/* Returns whether the slot now leads to a sensor. */
static bool patch_sensor(const struct object *object, const struct import *import) {
    if (is_sensor_code(*import->slot)) return true;
    word target = import->kind == IMPORT_DATA ? 0 : slot_target(object, import);
    word wrapper = target ? sensor_wrapper(import->name, target) : 0;
    if (wrapper) object_overwrite(object, import->slot, wrapper);
    return wrapper;
}

/* Returns a slot that was changed, or else one that could have been, or NULL. */
static word *patch_object(const struct object *object) {
    if (object_contains(object, (word)patch_object)) return NULL;
    if (is_python_binding(object)) python_bind();
    bool user_fortran = abi.name && !is_fortran_binding(object);
    word *changed = NULL, *candidate = NULL;
    struct import import;
    for (size_t cursor = 0; object_next_import(object, &cursor, &import);) {
        if (starts_with(import.name, "_Z")) continue;
        struct hook *hook = *index_slot(import.name);
        if (!hook && is_sensor_name(import.name) && patch_sensor(object, &import))
            changed = import.slot;
        if (!hook && !(user_fortran && is_fortran_call(import.name))) continue;
        if (hook)
            patch_import(object, &import, hook);
        else
            patch_fortran(object, &import);
        candidate = import.slot;
        bool is_thunk = *candidate - (word)fortran_thunks < FORTRAN_THUNKS * THUNK_SIZE;
        if (hook ? *candidate == (word)hook->wrapper : is_thunk) changed = candidate;
    }
    return changed ? changed : candidate;
}

static void patch_if_new(const struct object *object) {
    size_t at = spread(object->digest, PATCHED_BITS);
    while (patched[at].digest && patched[at].digest != object->digest)
        at = (at + 1) % LENGTH(patched);
    struct patched *entry = &patched[at];
    if (entry->digest && (!entry->slot || *entry->slot == entry->value)) return;
    patched_count += !entry->digest;
    word *slot = patch_object(object);
    *entry = (struct patched){object->digest, slot, slot ? *slot : 0};
    /* The table fills with objects that were unloaded long ago. */
    if (patched_count > LENGTH(patched) * 3 / 4) forget_patched();
}

static void find_mpi(void) {
    static word known_base;
    bool any = false;
    mpi_library = NULL;
    for (size_t i = 0; i < loaded_count && !mpi_library; i++) {
        any |= object_symbol(&loaded[i], "MPI_Init") != 0;
        if (abi_is_known(&loaded[i])) mpi_library = &loaded[i];
    }
    word base = mpi_library ? mpi_library->low : 0;
    if (base != known_base) {
        if (known_base)
            for (struct hook *hook = starting.mpi; hook->name; hook++) poke(hook->next, NULL);
        abi_select(mpi_library);
        forget_patched();
        known_base = base;
    }
    if ((any || mpi_library) && !mpi_added) {
        add_hooks(starting.mpi);
        add_hooks(python_hooks);
        mpi_added = true;
    }
}

static void refresh(void *unused) {
    (void)unused;
    loader_read_objects();
    modules_update();
    if (!startup_count) {
        startup_count = loaded_count;
        python_bind_for_good();
        real_dlsym = loader_hooks[0].next = (function)certain_target("dlsym");
        if (real_dlsym) add_hooks(loader_hooks);
    }
    find_mpi();
    for (size_t i = 0; i < loaded_count; i++) patch_if_new(&loaded[i]);
    list_seen = loader_digest();
}

/* The C start-up code of every library calls this, the profiler's entry point, if anything defines
 * it. That is after relocation and before constructors, in a thread that is inside the loader. */
EXPORT void __gmon_start__(void);
EXPORT __attribute__((no_sanitize("address", "thread", "undefined"))) void __gmon_start__(void) {
    if (acquire(enabled)) loader_run(refresh, NULL);
}

struct lookup {
    const char *name;
    struct hook *hook;
    bool starts_torch;
};

static void prepare_lookup(void *data) {
    struct lookup *lookup = data;
    /* A library may lack that start-up code, and a program built with -pg has its own entry. */
    if (loader_digest() != list_seen) refresh(NULL);
    if (!lookup->name) return;
    lookup->starts_torch = starting.is_torch_lookup(lookup->name);
    bool is_replaced =
        is_mpi_name(lookup->name) ? abi.name != NULL : !strcmp(lookup->name, "dlsym");
    lookup->hook = is_replaced ? *index_slot(lookup->name) : NULL;
    if (lookup->hook && !lookup->hook->next) {
        loader_read_objects();
        poke(lookup->hook->next, (function)first_definition(lookup->name));
    }
}

/* dlsym acts on its caller's address, so it cannot be wrapped. This runs before it instead. */
function before_dlsym(void *handle, const char *name) {
    struct lookup lookup = {name, NULL, false};
    if (acquire(enabled)) loader_run(prepare_lookup, &lookup);
    if (lookup.starts_torch) starting.start_torch();
    if (!lookup.hook || handle == RTLD_NEXT) return NULL;
    /* Julia and ctypes reach MPI through dlsym alone. */
    function found = ((function (*)(void *, const char *))real_dlsym)(handle, name);
    return found && found == peek(lookup.hook->next) ? lookup.hook->wrapper : NULL;
}

void hooks_start(struct starting_hooks hooks) {
    starting = hooks;
    loader_run(refresh, NULL);
    release(enabled, true);
}

void hooks_after_fork(bool stop) {
    if (loader_reset()) forget_patched();
    if (stop) release(enabled, false);
}

static void add_io(void *unused) {
    add_hooks(io_hooks);
    add_hooks(jump_hooks);
    refresh(unused);
}

void hooks_add_io(void) { loader_run(add_io, NULL); }
