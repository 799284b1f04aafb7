#include "modules.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "loader.h"
#include "lock.h"
#include "text.h"

/* Written with both the loader's lock and ours, so either one is enough to read them. */
static struct module modules[MAX_OBJECTS];
static size_t module_count;
static uint32_t changes;

bool is_fortran_binding(const struct object *object) {
    return object_symbol(object, "mpi_init_") || object_symbol(object, "mpi_init_f08_");
}

/* Only mpi4py. Other extensions that call MPI are the user's code, with sites of their own. */
bool is_python_binding(const struct object *object) { return object_symbol(object, "PyInit_MPI"); }

static void add(struct module *entry, const struct object *object) {
    static char resolved[PATH_MAX];
    static struct module module;
    module = (struct module){object->base, object->low, object->high, .digest = object->digest};
    for (size_t i = 0; i < object->header_count; i++)
        if (object->headers[i].p_type == PT_GNU_EH_FRAME)
            module.frame_index = object->base + object->headers[i].p_vaddr;
    const char *path = object->path;
    /* Where the loader itself was run as a command, /proc/self/exe is not the program. */
    if (!*path && !getauxval(AT_BASE)) path = program_invocation_name;
    /* The loader's own absolute paths are kept: resolving one would ask a file server. */
    if (*path && *path != '/' && strchr(path, '/') && realpath(path, resolved)) path = resolved;
    text_format(module.path, sizeof module.path, "%s", path);
    object_build_id(object, module.build_id, sizeof module.build_id);
    if (is_fortran_binding(object)) module.binding = FORTRAN_BINDING;
    if (is_python_binding(object)) module.binding = PYTHON_BINDING;
    lock_take();
    *entry = module;
    if (entry == modules + module_count) module_count++;
    poke(changes, changes + 1);
    lock_drop();
}

/* The two lists are mostly in one order, so a search begins where the last one ended. */
static bool find_from(size_t *at, uint64_t digest) {
    for (size_t left = module_count; left--; *at = (*at + 1) % module_count)
        if (modules[*at].digest == digest) return true;
    return false;
}

void modules_update(void) {
    static bool present[MAX_OBJECTS], copied[MAX_OBJECTS];
    for (size_t i = 0; i < module_count; i++) present[i] = false;
    for (size_t i = 0, at = 0; i < loaded_count; i++)
        if ((copied[i] = find_from(&at, loaded[i].digest))) present[at] = true;
    for (size_t i = 0; i < module_count; i++) {
        if (present[i] || !modules[i].digest) continue;
        lock_take();
        modules[i].digest = 0;
        poke(changes, changes + 1);
        lock_drop();
    }
    for (size_t i = 0, vacant = 0; i < loaded_count; i++) {
        if (copied[i]) continue;
        while (vacant < module_count && modules[vacant].digest) vacant++;
        if (vacant < MAX_OBJECTS) add(&modules[vacant], &loaded[i]);
    }
}

/* A library can lie in a gap between another one's segments. Then it is the one that starts later.
 */
const struct module *module_containing(word address) {
    const struct module *innermost = NULL;
    for (const struct module *module = modules; module < modules + module_count; module++) {
        if (!module->digest || address < module->low || address >= module->high) continue;
        if (!innermost || module->low > innermost->low) innermost = module;
    }
    return innermost;
}

const char *module_path(const struct module *module) {
    static char program[sizeof module->path];
    if (*module->path) return module->path;
    if (!*program) syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", program, sizeof program - 1);
    return *program ? program : "/proc/self/exe";
}

uint32_t modules_changes(void) { return peek(changes); }
