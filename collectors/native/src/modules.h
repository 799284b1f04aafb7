/* A copy of what a site needs to know about each loaded object, so that wrappers need not ask the
 * loader. */
#pragma once

#include "objects.h"

struct module {
    word base, low, high;
    word frame_index; /* its .eh_frame_hdr, or 0 */
    uint64_t digest;  /* 0 in a free entry */
    enum { NO_BINDING, FORTRAN_BINDING, PYTHON_BINDING } binding;
    char build_id[65], path[900];
};

/* Whether a library is MPI's binding for that language. */
bool is_fortran_binding(const struct object *object);
bool is_python_binding(const struct object *object);

/* For work inside the loader: brings the copy up to date with `loaded`. */
void modules_update(void);
/* With the collector's lock held. */
const struct module *module_containing(word address);
const char *module_path(const struct module *module);
/* Rises whenever a module comes or goes. */
uint32_t modules_changes(void);
