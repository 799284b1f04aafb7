#include "objects.h"

#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#if defined(__x86_64__)
enum { CALL_SLOT = R_X86_64_JUMP_SLOT, ADDRESS_SLOT = R_X86_64_GLOB_DAT, DATA_SLOT = R_X86_64_64 };
#elif defined(__aarch64__)
enum {
    CALL_SLOT = R_AARCH64_JUMP_SLOT,
    ADDRESS_SLOT = R_AARCH64_GLOB_DAT,
    DATA_SLOT = R_AARCH64_ABS64
};
#endif

static word page_of(word address) { return address & ~(getauxval(AT_PAGESZ) - 1); }

static void read_dynamic(struct object *object, const ElfW(Dyn) * entry) {
    size_t relative = 0, soname = 0;
    for (; entry->d_tag != DT_NULL; entry++) {
        word value = entry->d_un.d_val;
        /* The loader makes these absolute, except where the section is read-only. */
        const void *address = (void *)(value < object->low ? value + object->base : value);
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

void object_read(struct object *object, const struct dl_phdr_info *info) {
    *object = (struct object){.path = info->dlpi_name ? info->dlpi_name : "",
                              .soname = "",
                              .base = info->dlpi_addr,
                              .low = UINTPTR_MAX,
                              .headers = info->dlpi_phdr,
                              .header_count = info->dlpi_phnum};
    const ElfW(Dyn) *dynamic = NULL;
    for (size_t i = 0; i < object->header_count; i++) {
        const ElfW(Phdr) *header = &object->headers[i];
        word low = object->base + header->p_vaddr, high = low + header->p_memsz;
        if (header->p_type == PT_LOAD) {
            if (low < object->low) object->low = low;
            if (high > object->high) object->high = high;
        } else if (header->p_type == PT_GNU_RELRO) {
            object->relro_low = page_of(low);
            object->relro_high = page_of(high);
        } else if (header->p_type == PT_DYNAMIC) {
            dynamic = (void *)low;
        }
    }
    if (dynamic) read_dynamic(object, dynamic);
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
        import->kind = type == CALL_SLOT      ? IMPORT_CALL
                       : type == ADDRESS_SLOT ? IMPORT_ADDRESS
                                              : IMPORT_DATA;
        return true;
    }
    return false;
}

static bool is_data(const struct object *object, word address) {
    for (size_t i = 0; i < object->header_count; i++) {
        const ElfW(Phdr) *header = &object->headers[i];
        if (header->p_type == PT_LOAD && address - object->base - header->p_vaddr < header->p_memsz)
            return (header->p_flags & (PF_W | PF_X)) == PF_W;
    }
    return false;
}

void object_overwrite(const struct object *object, word *slot, word value) {
    void *page = (void *)page_of((word)slot);
    bool sealed = (word)slot >= object->relro_low && (word)slot < object->relro_high;
    if (!is_data(object, (word)slot)) return;
    if (sealed && mprotect(page, 1, PROT_READ | PROT_WRITE)) return;
    release(*slot, value);
    if (sealed) mprotect(page, 1, PROT_READ);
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
                snprintf(hex + 2 * k, 3, "%02x", id[k]);
        }
    }
}

struct query {
    const char *name;
    word address;
    struct object *object;
};

static int holds_address(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    struct query *query = data;
    object_read(query->object, info);
    return query->address >= query->object->low && query->address < query->object->high;
}

bool object_containing(word address, struct object *object) {
    return dl_iterate_phdr(holds_address, &(struct query){NULL, address, object});
}

static int defines_name(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    struct query *query = data;
    object_read(query->object, info);
    return (query->address = object_symbol(query->object, query->name)) != 0;
}

word first_definition(const char *name) {
    struct object object;
    struct query query = {name, 0, &object};
    dl_iterate_phdr(defines_name, &query);
    return query.address;
}
