/* Communicators, and the windows and files opened on them. Each gets an identity on which its
 * members agree without exchanging a message. */
#pragma once

#include "recorder.h"

#define GROUP_BITS 13

struct group {
    word handle;
    uint64_t identity;
    uint32_t number, collectives;
    int rank, size, remote_size, side;
};

void groups_start(void);
struct group *group_search(word handle);
/* Defines a communicator whose creation was not seen, once a call on it has succeeded. */
struct group *group_adopt(word handle);
void group_create(word handle, const struct group *parent, uint32_t sequence);
void group_copy(word handle, const struct group *parent, uint32_t sequence, const char *path);
void group_free(word handle);

INLINE struct group *group_find(struct thread *t, word handle) {
    if (unlikely(!t->last_group || peek(t->last_group->handle) != handle))
        t->last_group = group_search(handle);
    return t->last_group;
}

/* MPI forbids concurrent collectives on one communicator, so this needs no lock. */
INLINE uint32_t next_collective(struct group *group) { return group ? ++group->collectives : 0; }

INLINE bool is_plain(const struct group *group) { return group && !group->remote_size; }
