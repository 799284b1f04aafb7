#include "mpi_abi.h"

#include <string.h>

#include "loader.h"

struct abi abi;

static const struct abi open_mpi = {.name = "openmpi",
                                    .in_place = 1,
                                    .any_source = -1,
                                    .any_tag = -1,
                                    .status_ints = 6,
                                    .tag_index = 1};

static const struct abi mpich = {.name = "mpich",
                                 .int_handles = true,
                                 .comm_world = 0x44000000,
                                 .comm_null = 0x04000000,
                                 .request_null = 0x2c000000,
                                 .in_place = UINTPTR_MAX,
                                 .status_ignore = 1,
                                 .any_source = -2,
                                 .any_tag = -1,
                                 .status_ints = 5,
                                 .source_index = 2,
                                 .tag_index = 3};

static const struct abi standard = {.name = "standard",
                                    .comm_world = 0x101,
                                    .comm_null = 0x100,
                                    .request_null = 0x180,
                                    .in_place = 1,
                                    .any_source = -1,
                                    .any_tag = -2,
                                    .status_ints = 8,
                                    .tag_index = 1};

/* Judged by symbols alone: the library may not have run its constructors yet. */
static const struct abi *identify(const struct object *library) {
    if (!library || !object_symbol(library, "PMPI_Init")) return NULL;
    if (!strncmp(library->soname, "libmpi_abi.", 11)) return &standard;
    if (object_symbol(library, "ompi_mpi_comm_world")) return &open_mpi;
    /* MPICH's mpi.h names this function, so every library of that ABI has it. */
    return object_symbol(library, "MPIR_Dup_fn") ? &mpich : NULL;
}

static bool bind_functions(struct abi *found, const struct object *library) {
    bool complete = true;
#define BIND(field, name)                                                                          \
    complete &= (found->field = (__typeof__(found->field))object_symbol(library, name)) != NULL
    BIND(initialized, "PMPI_Initialized");
    BIND(finalized, "PMPI_Finalized");
    BIND(library_version, "PMPI_Get_library_version");
    BIND(type_size, "PMPI_Type_size_x");
    BIND(comm_rank, "PMPI_Comm_rank");
    BIND(comm_size, "PMPI_Comm_size");
    BIND(comm_remote_size, "PMPI_Comm_remote_size");
    BIND(comm_test_inter, "PMPI_Comm_test_inter");
    BIND(comm_group, "PMPI_Comm_group");
    BIND(comm_remote_group, "PMPI_Comm_remote_group");
    BIND(group_translate, "PMPI_Group_translate_ranks");
    BIND(group_free, "PMPI_Group_free");
    return complete;
}

bool abi_is_known(const struct object *library) {
    return identify(library) && bind_functions(&(struct abi){0}, library);
}

void abi_select(const struct object *library) {
    const struct abi *kind = identify(library);
    struct abi found = kind ? *kind : (struct abi){0};
    if (kind) bind_functions(&found, library);
    if (kind == &open_mpi) {
        /* An executable that names these holds its own copies, which are then the real ones. */
        found.comm_world = first_definition("ompi_mpi_comm_world");
        found.comm_null = first_definition("ompi_mpi_comm_null");
        found.request_null = first_definition("ompi_request_null");
    }
    abi = found;
}
