/* Reads the ELF objects that are loaded in this process. */
#pragma once

#include <link.h>

#include "common.h"

struct object {
    const char *path, *soname;
    word base, low, high, relro_low, relro_high;
    uint64_t digest; /* of its name, place and layout; never 0 */
    const ElfW(Phdr) * headers;
    size_t header_count;
    const ElfW(Sym) * symbols;
    const char *strings;
    const uint32_t *gnu_hash, *sysv_hash;
    const ElfW(Half) * versions;
    struct {
        const ElfW(Rela) * entries;
        size_t count;
    } relocations[2];
};

struct import {
    const char *name;
    word *slot;
    bool is_function;
    enum { IMPORT_CALL, IMPORT_ADDRESS, IMPORT_DATA } kind;
};

/* Without program headers, only its symbols and its name can be used. */
void object_read(struct object *object, const struct link_map *map, const ElfW(Phdr) * headers,
                 size_t header_count);
/* By its segments: the gaps between them can hold other objects. */
bool object_contains(const struct object *object, word address);
/* The address of a symbol that this very object defines, or 0. */
word object_symbol(const struct object *object, const char *name);
/* Steps through the imports; start with *cursor at 0. */
bool object_next_import(const struct object *object, size_t *cursor, struct import *import);
/* Whether it was built to call functions through their addresses, as with -fno-plt. */
bool object_lacks_call_slots(const struct object *object);
void object_overwrite(const struct object *object, word *slot, word value);
void object_build_id(const struct object *object, char *hex, size_t size);
