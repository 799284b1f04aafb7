/* Types and helpers that every part of the collector uses.
 *
 * One rule holds throughout. A wrapper takes no lock that the program or the loader can hold, and
 * is safe in a signal handler. So it never allocates, prints or asks the loader, and the only lock
 * that it takes is the one in lock.h. tests/collector/test_rule.py follows every call from the
 * wrappers to check this. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uintptr_t word;
typedef void (*function)(void);

#define CALLER __builtin_return_address(0)
#define EXPORT __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))
#define unlikely(x) __builtin_expect(!!(x), 0)
#define LENGTH(array) (sizeof(array) / sizeof *(array))

#define acquire(x) __atomic_load_n(&(x), __ATOMIC_ACQUIRE)
#define release(x, value) __atomic_store_n(&(x), value, __ATOMIC_RELEASE)
#define exchange(x, value) __atomic_exchange_n(&(x), value, __ATOMIC_ACQ_REL)
/* For a value that one thread writes while another reads it, in no particular order. */
#define peek(x) __atomic_load_n(&(x), __ATOMIC_RELAXED)
#define poke(x, value) __atomic_store_n(&(x), value, __ATOMIC_RELAXED)

enum operation {
#define OPERATION(id, name, role, mode) OP_##id,
#include "operations.inc"
#undef OPERATION
    OPERATIONS
};

INLINE uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }
INLINE uint64_t most(uint64_t a, uint64_t b) { return a > b ? a : b; }
INLINE uint64_t elapsed(uint64_t from, uint64_t to) { return to > from ? to - from : 0; }

INLINE uint64_t mix(uint64_t a, uint64_t b) {
    uint64_t x = (a ^ (a >> 31)) * 0x9e3779b97f4a7c15u + b;
    return (x ^ (x >> 29)) * 0xd1342543de82ef95u;
}

/* A first slot for a key in a table of 2^bits. */
INLINE size_t spread(uint64_t key, int bits) { return key * 0x9e3779b97f4a7c15u >> (64 - bits); }

INLINE uint64_t hash_text(const char *text, size_t length) {
    uint64_t hash = length;
    while (length--) hash = (hash ^ (unsigned char)*text++) * 0x100000001b3u;
    return hash;
}
