#include "groups.h"

#include <string.h>

#include "lock.h"
#include "mpi_abi.h"
#include "notes.h"

#define FREED ((word) - 1)
#define MAX_PROBES 64
#define OUTLINE_MEMBERS 16
#define LINEAGE_BITS 10

static struct group groups[1 << GROUP_BITS];

struct group *group_search(word handle) {
    size_t at = spread(handle, GROUP_BITS);
    for (int probe = 0; handle && probe < MAX_PROBES; probe++, at = (at + 1) % LENGTH(groups)) {
        word found = acquire(groups[at].handle);
        if (found == handle) return &groups[at];
        if (!found) break;
    }
    return NULL;
}

void group_free(word handle) {
    struct group *group = group_search(handle);
    if (group) release(group->handle, FREED);
}

static struct group *insert(word handle, struct group group, const char *path) {
    struct group *slot = NULL;
    size_t at = spread(handle, GROUP_BITS);
    group.number = new_object_number();
    lock_take();
    group_free(handle);
    for (int probe = 0; !slot && probe < MAX_PROBES; probe++, at = (at + 1) % LENGTH(groups))
        if (!peek(groups[at].handle) || peek(groups[at].handle) == FREED) slot = &groups[at];
    if (slot) {
        /* Other threads search by the handle, which comes first and is written last. */
        size_t rest = sizeof group.handle;
        memcpy((char *)slot + rest, (char *)&group + rest, sizeof group - rest);
        release(slot->handle, handle);
    }
    lock_drop();
    if (!slot) return NULL;

    NOTE(note, 1536);
    note_format(&note, "{\"object\":%u,\"group\":\"%016lx\",\"rank\":%d,\"size\":%d", group.number,
                group.identity, group.rank, group.size + group.remote_size);
    if (group.remote_size) note_format(&note, ",\"side\":%d", group.side);
    if (path) note_field(&note, "path", path);
    note_submit(&note);
    return slot;
}

/* A digest of evenly spaced members' world ranks, which costs the same at any size. */
static uint64_t outline(int (*get_group)(word, word *), word comm, int size) {
    word members = 0, world = 0;
    int some[OUTLINE_MEMBERS], ranks[OUTLINE_MEMBERS] = {0};
    int count = size < OUTLINE_MEMBERS ? size : OUTLINE_MEMBERS;
    uint64_t digest = (uint64_t)size;
    for (int i = 0; i < count; i++) some[i] = i ? (int)((long)i * (size - 1) / (count - 1)) : 0;
    if (get_group(comm, &members)) return 0;
    if (!abi.comm_group(abi.comm_world, &world)) {
        abi.group_translate(members, count, some, world, ranks);
        abi.group_free(&world);
    }
    abi.group_free(&members);
    for (int i = 0; i < count; i++) digest = mix(digest, (uint32_t)ranks[i]);
    return digest;
}

/* Communicators with no common parent are told apart by the order of their creation. */
static uint64_t next_of_lineage(uint64_t shape) {
    static struct {
        uint64_t shape, count;
    } lineages[1 << LINEAGE_BITS];
    size_t at = spread(shape, LINEAGE_BITS);
    lock_take();
    for (int probe = 0; probe < MAX_PROBES && lineages[at].count && lineages[at].shape != shape;
         probe++)
        at = (at + 1) % LENGTH(lineages);
    lineages[at].shape = shape;
    uint64_t count = ++lineages[at].count;
    lock_drop();
    return count;
}

void group_create(word handle, const struct group *parent, uint32_t sequence) {
    struct group group = {0};
    int inter = 0;
    if (handle == abi.comm_null || abi.comm_rank(handle, &group.rank) ||
        abi.comm_size(handle, &group.size) || abi.comm_test_inter(handle, &inter))
        return;
    uint64_t shape = outline(abi.comm_group, handle, group.size);
    if (inter && !abi.comm_remote_size(handle, &group.remote_size)) {
        uint64_t remote = outline(abi.comm_remote_group, handle, group.remote_size);
        group.side = shape > remote;
        shape += remote;
    }
    group.identity = mix(shape, parent ? mix(parent->identity, sequence) : next_of_lineage(shape));
    insert(handle, group, NULL);
}

void group_copy(word handle, const struct group *parent, uint32_t sequence, const char *path) {
    if (!parent) return;
    struct group group = *parent;
    group.identity = mix(parent->identity, sequence);
    group.collectives = 0;
    insert(handle, group, path);
}

struct group *group_adopt(word handle) {
    group_create(handle, NULL, 0);
    return group_search(handle);
}

void groups_start(void) { group_create(abi.comm_world, NULL, 0); }
