/* Call sites: an operation at a place in the user's code, numbered as it is first seen. */
#pragma once

#include "row.h"

#define MAX_SITES 20000

/* Sites in a language binding stand for whichever line of the user's code called the binding. */
#define SITE_FORTRAN UINT32_MAX
#define SITE_PYTHON (UINT32_MAX - 1)

struct site_slot {
    uint64_t key;
    uint32_t number;
};

extern struct site_slot site_slots[1 << SITE_BITS];
extern __thread void *fortran_caller;

enum site_kind { SITE_CALL, SITE_FILE, SITE_MARK };
/* By number. Guarded by the lock. */
extern uint8_t site_kinds[SITE_NUMBERS];

uint32_t site_search(enum operation op, void *from);
/* A site that the Python collector describes, as JSON fields. */
uint32_t site_of_fields(enum operation op, const char *fields);
uint32_t site_of_section(enum operation op, const char *name, size_t length);
/* `name` is one of the collector's own. One place has one name. */
uint32_t site_of_sensor(enum operation op, const char *name, word address);

INLINE uint64_t site_key(enum operation op, word place) { return place ^ (uint64_t)(op + 1) << 52; }

INLINE uint32_t site_number(enum operation op, void *from) {
    uint64_t key = site_key(op, (word)from);
    const struct site_slot *slot = &site_slots[spread(key, SITE_BITS)];
    if (unlikely(acquire(slot->key) != key || slot->number >= SITE_PYTHON))
        return site_search(op, from);
    return slot->number;
}
