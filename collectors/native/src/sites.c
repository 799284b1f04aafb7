#include "sites.h"

#include <errno.h>
#include <string.h>

#include "lock.h"
#include "modules.h"
#include "notes.h"
#include "python.h"

struct site_slot site_slots[1 << SITE_BITS];
__thread void *fortran_caller;
uint8_t site_kinds[SITE_NUMBERS];

static uint32_t site_count, slot_count;

static struct site_slot *slot_for(uint64_t key) {
    for (size_t at = spread(key, SITE_BITS);; at = (at + 1) % LENGTH(site_slots)) {
        uint64_t found = acquire(site_slots[at].key);
        if (!found || found == key) return &site_slots[at];
    }
}

static uint32_t known(uint64_t key) {
    const struct site_slot *slot = slot_for(key);
    return acquire(slot->key) == key ? slot->number : 0;
}

/* Where the site being defined is, as JSON fields. Guarded by the lock, and not on the stack, which
 * is small in signal handlers and user-level threads. */
static char place_text[2048];
static struct note place = {place_text, 0, sizeof place_text};

static void begin_definition(void) {
    lock_take();
    place.text[place.used = 0] = 0;
}

static enum site_kind kind_of(enum operation op) {
    if (op >= OP_open && op <= OP_fflush) return SITE_FILE;
    return op >= OP_section_begin && op <= OP_phase_end ? SITE_MARK : SITE_CALL;
}

static uint32_t end_definition(enum operation op, uint64_t key, uint32_t binding) {
    static char text[sizeof place_text + 64];
    if (slot_count >= MAX_SITES) key = site_key(op, 0), binding = 0, *place.text = 0;
    struct site_slot *slot = slot_for(key);
    if (!slot->key) {
        poke(slot_count, slot_count + 1);
        slot->number = binding ? binding : ++site_count;
        if (!binding) {
            struct note note = {text, 0, sizeof text};
            note_format(&note, "{\"site\":%u,\"op\":%d%s", slot->number, op, place.text);
            note_submit(&note);
            site_kinds[slot->number] = kind_of(op);
        }
        release(slot->key, key);
    }
    lock_drop();
    return slot->number;
}

static __attribute__((noinline)) uint32_t define_native(enum operation op, void *from,
                                                        const char *sensor) {
    int saved = errno;
    uint32_t binding = 0;
    begin_definition();
    const struct module *module = module_containing((word)from);
    if (sensor) note_field(&place, "sensor", sensor);
    if (module) {
        note_field(&place, "module", module_path(module));
        note_format(&place, ",\"offset\":%lu,\"build_id\":\"%s\"", (word)from - module->base,
                    module->build_id);
        if (op < OP_open && module->binding == FORTRAN_BINDING) binding = SITE_FORTRAN;
        if (op < OP_open && module->binding == PYTHON_BINDING) binding = SITE_PYTHON;
    }
    uint32_t number = end_definition(op, site_key(op, (word)from), binding);
    errno = saved;
    return number;
}

static uint32_t native_site(enum operation op, void *from, const char *sensor) {
    uint32_t number = known(site_key(op, (word)from));
    /* With the table full, all new sites of an operation are one, and need no lock. */
    if (!number && peek(slot_count) >= MAX_SITES) number = known(site_key(op, 0));
    return number ? number : define_native(op, from, sensor);
}

static __attribute__((noinline)) uint32_t define_python(enum operation op,
                                                        const struct python_place *at) {
    begin_definition();
    note_field(&place, "file", at->file);
    note_field(&place, "function", at->function);
    note_format(&place, ",\"line\":%d", at->line);
    return end_definition(op, site_key(op, (word)at), 0);
}

uint32_t site_search(enum operation op, void *from) {
    uint32_t number = native_site(op, from, NULL);
    if (number == SITE_FORTRAN) {
        number = native_site(op, fortran_caller, NULL);
    } else if (number == SITE_PYTHON) {
        const struct python_place *at = python_caller();
        if (at && !(number = known(site_key(op, (word)at)))) number = define_python(op, at);
    }
    return number < SITE_PYTHON ? number : native_site(op, NULL, NULL);
}

uint32_t site_of_fields(enum operation op, const char *fields) {
    size_t length = strlen(fields);
    begin_definition();
    if (length < place.size) note_format(&place, "%s", fields);
    return end_definition(op, site_key(op, mix(hash_text(fields, length), 0) >> 12), 0);
}

uint32_t site_of_section(enum operation op, const char *name, size_t length) {
    uint64_t key = site_key(op, mix(hash_text(name, length), 0) >> 12);
    uint32_t number = known(key);
    if (number) return number;
    begin_definition();
    note_format(&place, ",\"section\":");
    note_string(&place, name, length);
    return end_definition(op, key, 0);
}

uint32_t site_of_sensor(enum operation op, const char *name, word address) {
    return native_site(op, (void *)address, name);
}
