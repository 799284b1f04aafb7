#include "objects.h"

#include <linux/futex.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "text.h"

#if defined(__x86_64__)
enum { CALL_SLOT = R_X86_64_JUMP_SLOT, ADDRESS_SLOT = R_X86_64_GLOB_DAT, DATA_SLOT = R_X86_64_64 };
#elif defined(__aarch64__)
enum {
    CALL_SLOT = R_AARCH64_JUMP_SLOT,
    ADDRESS_SLOT = R_AARCH64_GLOB_DAT,
    DATA_SLOT = R_AARCH64_ABS64
};
#endif

/* More addresses than an ordinary small program takes. */
#define MANY_ADDRESSES 16

static word page_of(word address) { return address & ~(getauxval(AT_PAGESZ) - 1); }

static void read_dynamic(struct object *object, const ElfW(Dyn) * entry) {
    size_t relative = 0, soname = 0;
    for (; entry->d_tag != DT_NULL; entry++) {
        word value = entry->d_un.d_val;
        /* The loader makes these absolute, except where the section is read-only. */
        const void *address = (void *)(value < object->low ? value + object->base : value);
        object->digest = mix(object->digest, value);
        switch (entry->d_tag) {
        case DT_SYMTAB: object->symbols = address; break;
        case DT_STRTAB: object->strings = address; break;
        case DT_GNU_HASH: object->gnu_hash = address; break;
        case DT_HASH: object->sysv_hash = address; break;
        case DT_VERSYM: object->versions = address; break;
        case DT_JMPREL: object->relocations[0].entries = address; break;
        case DT_PLTRELSZ: object->relocations[0].count = value / sizeof(ElfW(Rela)); break;
        case DT_RELA: object->relocations[1].entries = address; break;
        case DT_RELASZ: object->relocations[1].count = value / sizeof(ElfW(Rela)); break;
        case DT_RELACOUNT: relative = value; break;
        case DT_SONAME: soname = value; break;
        }
    }
    /* Relative relocations come first and name no symbol; large libraries have millions. */
    if (relative && relative <= object->relocations[1].count) {
        object->relocations[1].entries += relative;
        object->relocations[1].count -= relative;
    }
    if (object->strings) object->soname = object->strings + soname;
}

void object_read(struct object *object, const struct link_map *map, const ElfW(Phdr) * headers,
                 size_t header_count) {
    *object = (struct object){.path = map->l_name ? map->l_name : "",
                              .soname = "",
                              .base = map->l_addr,
                              .low = header_count ? UINTPTR_MAX : map->l_addr,
                              .headers = headers,
                              .header_count = header_count};
    for (size_t i = 0; i < object->header_count; i++) {
        const ElfW(Phdr) *header = &object->headers[i];
        word low = object->base + header->p_vaddr, high = low + header->p_memsz;
        if (header->p_type == PT_LOAD) {
            if (low < object->low) object->low = low;
            if (high > object->high) object->high = high;
        } else if (header->p_type == PT_GNU_RELRO) {
            object->relro_low = page_of(low);
            object->relro_high = page_of(high);
        }
    }
    object->digest =
        mix(mix(hash_text(object->path, strlen(object->path)), object->low), object->high);
    if (map->l_ld) read_dynamic(object, map->l_ld);
    object->digest |= 1;
}

static word defined_at(const struct object *object, uint32_t index, const char *name) {
    const ElfW(Sym) *symbol = &object->symbols[index];
    int type = ELF64_ST_TYPE(symbol->st_info);
    bool old_version = object->versions && object->versions[index] & 0x8000;
    if (symbol->st_shndx == SHN_UNDEF || old_version || type == STT_TLS || type == STT_GNU_IFUNC)
        return 0;
    return strcmp(object->strings + symbol->st_name, name) ? 0 : object->base + symbol->st_value;
}

static word gnu_lookup(const struct object *object, const char *name) {
    const uint32_t *table = object->gnu_hash;
    uint32_t hash = 5381, bucket_count = table[0], first = table[1];
    for (const char *c = name; *c; c++) hash = hash * 33 + (unsigned char)*c;
    const uint32_t *buckets = table + 4 + table[2] * (sizeof(word) / 4);
    uint32_t index = bucket_count ? buckets[hash % bucket_count] : 0;
    if (!index || index < first) return 0;
    for (;; index++) {
        uint32_t link = buckets[bucket_count + index - first];
        word address = (link ^ hash) >> 1 ? 0 : defined_at(object, index, name);
        if (address || link & 1) return address;
    }
}

static word sysv_lookup(const struct object *object, const char *name) {
    const uint32_t *table = object->sysv_hash;
    uint32_t hash = 0, bucket_count = table[0];
    for (const char *c = name; *c; c++) {
        hash = (hash << 4) + (unsigned char)*c;
        hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
    }
    uint32_t index = bucket_count ? table[2 + hash % bucket_count] : 0;
    for (; index; index = table[2 + bucket_count + index]) {
        word address = defined_at(object, index, name);
        if (address) return address;
    }
    return 0;
}

word object_symbol(const struct object *object, const char *name) {
    if (!object->symbols || !object->strings) return 0;
    if (object->gnu_hash) return gnu_lookup(object, name);
    return object->sysv_hash ? sysv_lookup(object, name) : 0;
}

bool object_next_import(const struct object *object, size_t *cursor, struct import *import) {
    size_t calls = object->relocations[0].count, total = calls + object->relocations[1].count;
    while (object->symbols && object->strings && *cursor < total) {
        size_t i = (*cursor)++;
        const ElfW(Rela) *entry = i < calls ? &object->relocations[0].entries[i]
                                            : &object->relocations[1].entries[i - calls];
        word type = ELF64_R_TYPE(entry->r_info);
        if (type != CALL_SLOT && type != ADDRESS_SLOT && type != DATA_SLOT) continue;
        const ElfW(Sym) *symbol = &object->symbols[ELF64_R_SYM(entry->r_info)];
        if (symbol->st_shndx != SHN_UNDEF || entry->r_addend || entry->r_offset % sizeof(word))
            continue;
        import->name = object->strings + symbol->st_name;
        import->slot = (word *)(object->base + entry->r_offset);
        import->is_function = ELF64_ST_TYPE(symbol->st_info) == STT_FUNC;
        import->kind = type == CALL_SLOT      ? IMPORT_CALL
                       : type == ADDRESS_SLOT ? IMPORT_ADDRESS
                                              : IMPORT_DATA;
        return true;
    }
    return false;
}

bool object_lacks_call_slots(const struct object *object) {
    size_t calls = 0, addresses = 0;
    struct import import;
    for (size_t cursor = 0; object_next_import(object, &cursor, &import);) {
        /* The compiler's start-up code goes its own way. */
        if (!import.is_function || starts_with(import.name, "__")) continue;
        calls += import.kind == IMPORT_CALL;
        addresses += import.kind == IMPORT_ADDRESS;
    }
    /* Some call slots may have come in with a static library. */
    return !calls || addresses > calls + MANY_ADDRESSES;
}

static const ElfW(Phdr) * segment_at(const struct object *object, word address) {
    for (size_t i = 0; i < object->header_count; i++) {
        const ElfW(Phdr) *header = &object->headers[i];
        if (header->p_type == PT_LOAD && address - object->base - header->p_vaddr < header->p_memsz)
            return header;
    }
    return NULL;
}

bool object_contains(const struct object *object, word address) {
    return segment_at(object, address);
}

static bool is_data(const struct object *object, word address) {
    const ElfW(Phdr) *segment = segment_at(object, address);
    return segment && (segment->p_flags & (PF_W | PF_X)) == PF_W;
}

/* Has the kernel add 0 to the slot, which fails where a store would fault. */
static bool is_read_only(word *slot) {
    uint32_t nobody = 0;
    return syscall(SYS_futex, &nobody, FUTEX_WAKE_OP_PRIVATE, 0, NULL, slot,
                   FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_LT, 0)) < 0;
}

void object_overwrite(const struct object *object, word *slot, word value) {
    if (!is_data(object, (word)slot)) return;
    /* A page that is still open stays so: the loader or another tool has not finished with it. */
    word page = page_of((word)slot);
    bool sealed = page >= object->relro_low && page < object->relro_high && is_read_only(slot);
    if (sealed && syscall(SYS_mprotect, page, 1, PROT_READ | PROT_WRITE)) return;
    release(*slot, value);
    if (sealed) syscall(SYS_mprotect, page, 1, PROT_READ);
}

void object_build_id(const struct object *object, char *hex, size_t size) {
    *hex = 0;
    for (size_t i = 0; i < object->header_count; i++) {
        const ElfW(Phdr) *header = &object->headers[i];
        if (header->p_type != PT_NOTE || header->p_align > 4) continue;
        word at = object->base + header->p_vaddr, end = at + header->p_memsz;
        while (at >= object->low && end <= object->high && at + sizeof(ElfW(Nhdr)) <= end) {
            const ElfW(Nhdr) *note = (void *)at;
            const unsigned char *id = (void *)(at + sizeof *note + ((note->n_namesz + 3ul) & ~3ul));
            at = (word)id + ((note->n_descsz + 3ul) & ~3ul);
            if (note->n_type != NT_GNU_BUILD_ID || at > end) continue;
            for (size_t k = 0; k < note->n_descsz && 2 * k + 2 < size; k++)
                text_format(hex + 2 * k, 3, "%02x", id[k]);
        }
    }
}
