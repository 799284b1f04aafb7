#include "safe_read.h"

#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define BLOCK_BYTES 2048
#define CONSTANT_BITS 7
#define CHANGING_BITS 3

struct block {
    word address;
    uint8_t bytes[BLOCK_BYTES];
};

static struct block constant[1 << CONSTANT_BITS], changing[1 << CHANGING_BITS];

bool read_memory(word address, void *out, size_t size) {
    static long own_thread;
    /* Not the process's id, which stops working when the main thread ends. */
    if (!own_thread) own_thread = syscall(SYS_gettid);
    struct iovec to = {out, size}, from = {(void *)address, size};
    return syscall(SYS_process_vm_readv, own_thread, &to, 1L, &from, 1L, 0L) == (long)size;
}

static bool read_through(struct block *blocks, int bits, word address, uint8_t *out, size_t size) {
    for (size_t part; size; address += part, out += part, size -= part) {
        word start = address - address % BLOCK_BYTES;
        struct block *block = &blocks[spread(start, bits)];
        if (block->address != start)
            block->address = read_memory(start, block->bytes, BLOCK_BYTES) ? start : 0;
        if (!block->address) return false;
        part = least(size, start + BLOCK_BYTES - address);
        memcpy(out, block->bytes + (address - start), part);
    }
    return true;
}

bool read_changing(word address, void *out, size_t size) {
    return read_through(changing, CHANGING_BITS, address, out, size);
}

bool read_constant(word address, void *out, size_t size) {
    return read_through(constant, CONSTANT_BITS, address, out, size);
}

void forget_changing(void) {
    for (size_t i = 0; i < LENGTH(changing); i++) changing[i].address = 0;
}

void forget_constant(void) {
    /* Blocks that were never used stay untouched, and so take no memory. */
    for (size_t i = 0; i < LENGTH(constant); i++)
        if (constant[i].address) constant[i].address = 0;
}
