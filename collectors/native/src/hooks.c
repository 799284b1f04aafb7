#include "hooks.h"

#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <string.h>

#include "bridge.h"
#include "mpi_abi.h"
#include "trampolines.h"

#define MAX_OBJECTS 2048
#define INDEX_BITS 12

function real_dlsym, real_dlopen, fortran_targets[FORTRAN_THUNKS];

static struct hook loader_hooks[] = {
    {"dlsym", dlsym_trampoline, NULL}, {"dlopen", dlopen_trampoline, NULL}, {NULL, NULL, NULL}};

/* All of this changes only inside dl_iterate_phdr, whose lock also keeps the objects mapped. */
static struct object objects[MAX_OBJECTS];
static size_t object_count, startup_count, patched_count, thunk_count;
static unsigned long long loads_seen, unloads_seen;
static struct hook *by_name[1 << INDEX_BITS];
static const struct object *mpi_library;
static bool enabled, io_wanted, io_added, mpi_added;
static __thread bool library_opened;

static struct hook **index_slot(const char *name) {
    size_t at = spread(hash_text(name, strlen(name)), INDEX_BITS);
    while (by_name[at] && strcmp(by_name[at]->name, name)) at = (at + 1) % LENGTH(by_name);
    return &by_name[at];
}

static void add_hooks(struct hook *hooks) {
    for (; hooks->name; hooks++) *index_slot(hooks->name) = hooks;
    patched_count = 0;
}

static bool starts_with(const char *text, const char *prefix) {
    return !strncmp(text, prefix, strlen(prefix));
}

static bool is_mpi_name(const char *name) { return starts_with(name + (*name == 'P'), "MPI_"); }

/* What the loader would bind a name to, or 0 where that depends on scopes that we cannot see. */
static word certain_target(const char *name) {
    word found = 0;
    for (size_t i = 0; i < object_count; i++) {
        word address = object_symbol(&objects[i], name);
        if (address && found) return 0;
        if (address && i < startup_count) return address;
        if (address) found = address;
    }
    return found;
}

/* Where a slot leads. Until its first call, a lazy slot points back into its own object. */
static word slot_target(const struct object *object, const struct import *import) {
    word value = *import->slot;
    bool lazy = import->kind == IMPORT_CALL && value >= object->low && value < object->high;
    return lazy ? certain_target(import->name) : value;
}

static word expected_target(const char *name) {
    word target = certain_target(name);
    return !target && mpi_library && is_mpi_name(name) ? object_symbol(mpi_library, name) : target;
}

bool is_fortran_binding(const struct object *object) {
    return object_symbol(object, "mpi_init_") || object_symbol(object, "mpi_init_f08_");
}

/* Only mpi4py. Other extensions that call MPI are the user's code, with sites of their own. */
bool is_python_binding(const struct object *object) { return object_symbol(object, "PyInit_MPI"); }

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
    c_name[4] = (char)toupper((unsigned char)c_name[4]);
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

static bool applies(const struct hook *hook, const struct object *object, struct import *import) {
    if (hook == python_hooks) return abi.name && is_python_binding(object);
    /* The first two cannot call on to another tool's wrapper. Old programs have a getline of their
     * own, with other arguments. */
    if (!strcmp(hook->name, "fprintf") || !strcmp(hook->name, "__fprintf_chk") ||
        !strcmp(hook->name, "getline")) {
        struct object owner;
        if (!object_containing(certain_target(hook->name), &owner)) return false;
        if (!starts_with(owner.soname, "libc.")) return false;
    }
    if (!is_mpi_name(hook->name)) return import->kind != IMPORT_DATA;
    /* With an unknown MPI only its start is watched, to warn. */
    return !is_inside_mpi(object) && (abi.name || strstr(hook->name, "MPI_Init"));
}

static void patch_object(const struct object *object) {
    if ((word)patch_object >= object->low && (word)patch_object < object->high) return;
    bool user_fortran = abi.name && !is_fortran_binding(object);
    struct import import;
    for (size_t cursor = 0; object_next_import(object, &cursor, &import);) {
        if (starts_with(import.name, "_Z")) continue;
        struct hook *hook = *index_slot(import.name);
        if (!hook) {
            if (user_fortran && is_fortran_call(import.name)) patch_fortran(object, &import);
            continue;
        }
        if (*import.slot == (word)hook->wrapper || !applies(hook, object, &import)) continue;
        if (!hook->next) hook->next = (function)expected_target(hook->name);
        /* A slot that leads elsewhere is unresolved, another MPI's or another tool's. */
        if (hook->next && slot_target(object, &import) == (word)hook->next)
            object_overwrite(object, import.slot, (word)hook->wrapper);
    }
}

static void find_mpi(void) {
    static word known_base;
    bool any = false;
    mpi_library = NULL;
    for (size_t i = 0; i < object_count && !mpi_library; i++) {
        any |= object_symbol(&objects[i], "MPI_Init") != 0;
        if (abi_is_known(&objects[i])) mpi_library = &objects[i];
    }
    word base = mpi_library ? mpi_library->low : 0;
    if (base != known_base) {
        if (known_base)
            for (struct hook *hook = mpi_hooks; hook->name; hook++) hook->next = NULL;
        known_base = base;
        abi_select(mpi_library);
        patched_count = 0;
    }
    if ((any || mpi_library) && !mpi_added) {
        mpi_added = true;
        add_hooks(mpi_hooks);
        add_hooks(python_hooks);
    }
}

static int list_object(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size, (void)data;
    object_read(&objects[object_count++], info);
    return object_count == MAX_OBJECTS;
}

enum { UP_TO_DATE = 1, OUTDATED };

static int check_loads(struct dl_phdr_info *info, size_t size, void *loads) {
    (void)size;
    *(unsigned long long *)loads = info->dlpi_adds;
    bool same = info->dlpi_adds == loads_seen && info->dlpi_subs == unloads_seen;
    return same && io_wanted == io_added ? UP_TO_DATE : OUTDATED;
}

static int patch_all(struct dl_phdr_info *info, size_t size, void *loads) {
    (void)size;
    if (info->dlpi_adds != *(unsigned long long *)loads) return OUTDATED;
    if (info->dlpi_subs != unloads_seen) patched_count = 0;
    loads_seen = info->dlpi_adds;
    unloads_seen = info->dlpi_subs;
    object_count = 0;
    dl_iterate_phdr(list_object, NULL);
    if (!startup_count) {
        startup_count = object_count;
        real_dlsym = loader_hooks[0].next = (function)certain_target("dlsym");
        real_dlopen = loader_hooks[1].next = (function)certain_target("dlopen");
        if (real_dlsym && real_dlopen) add_hooks(loader_hooks);
    }
    find_mpi();
    if (io_wanted && !io_added) {
        io_added = true;
        add_hooks(io_hooks);
    }
    while (patched_count < object_count) patch_object(&objects[patched_count++]);
    return UP_TO_DATE;
}

static void refresh(void) {
    int saved = errno;
    unsigned long long loads;
    while (enabled && dl_iterate_phdr(check_loads, &loads) == OUTDATED) {
        /* dladdr waits for a dlopen in another thread, whose objects are not yet relocated. */
        dladdr((void *)(word)refresh, &(Dl_info){0});
        dl_iterate_phdr(patch_all, &loads);
    }
    errno = saved;
}

/* dlopen and dlsym act on their caller's address, so neither can be wrapped. These run before
 * them instead, which is in time: the way into a new library is a dlsym. */
void before_dlopen(void) { library_opened = true; }

function before_dlsym(void *handle, const char *name) {
    refresh();
    if (enabled && name) bridge_watch(name);
    if (!enabled || !abi.name || handle == RTLD_DEFAULT || handle == RTLD_NEXT) return NULL;
    /* Julia and ctypes reach MPI through dlsym alone. */
    struct hook *hook = name && is_mpi_name(name) ? *index_slot(name) : NULL;
    if (!hook) return NULL;
    function found = ((function(*)(void *, const char *))real_dlsym)(handle, name);
    if (!hook->next && (word)found == first_definition(name)) hook->next = found;
    return found && found == hook->next ? hook->wrapper : NULL;
}

void hooks_start(void) {
    enabled = true;
    refresh();
}

void hooks_stop(void) { enabled = false; }

void hooks_add_io(void) {
    io_wanted = true;
    refresh();
}

void hooks_catch_up(void) {
    if (!library_opened) return;
    library_opened = false;
    refresh();
}
