/* What differs between MPI libraries, found at run time. */
#pragma once

#include "objects.h"

struct abi {
    const char *name; /* NULL while no known MPI is loaded */
    bool int_handles;
    word comm_world, comm_null, request_null, in_place, status_ignore;
    int any_source, any_tag;
    int status_ints, source_index, tag_index;

    int (*initialized)(int *);
    int (*finalized)(int *);
    int (*library_version)(char *, int *);
    int (*type_size)(word, int64_t *);
    int (*comm_rank)(word, int *);
    int (*comm_size)(word, int *);
    int (*comm_remote_size)(word, int *);
    int (*comm_test_inter)(word, int *);
    int (*comm_group)(word, word *);
    int (*comm_remote_group)(word, word *);
    int (*group_translate)(word, int, const int *, word, int *);
    int (*group_free)(word *);
};

extern struct abi abi;

bool abi_is_known(const struct object *library);
void abi_select(const struct object *library);

/* An int in a word has garbage above it. */
INLINE word comm_key(word handle) { return abi.int_handles ? (uint32_t)handle : handle; }
INLINE word win_key(word handle) { return comm_key(handle); }
INLINE word file_key(word handle) { return handle; }

INLINE word handle_at(word array, size_t i) {
    return abi.int_handles ? ((uint32_t *)array)[i] : ((word *)array)[i];
}

INLINE word comm_at(word pointer) { return handle_at(pointer, 0); }
INLINE word win_at(word pointer) { return handle_at(pointer, 0); }
INLINE word file_at(word pointer) { return *(word *)pointer; }
