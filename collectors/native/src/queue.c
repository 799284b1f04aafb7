#include "queue.h"

#include <string.h>

#include "lock.h"
#include "system.h"

#define HALF_BYTES (3u << 20)
/* Rows are useless without the notes that define their sites, so notes get room of their own.
 * Summaries share it, since they are what remains when the disk cannot keep up. */
#define NOTE_ROOM (512u << 10)
#define WAKE_BYTES (256u << 10)

static uint8_t *filling, *writing;
static size_t used;
static uint32_t wakes;

bool queue_start(void) {
    filling = allocate(2 * HALF_BYTES);
    if (filling) writing = filling + HALF_BYTES;
    return filling;
}

void queue_wake_writer(void) {
    __atomic_add_fetch(&wakes, 1, __ATOMIC_RELEASE);
    wake_waiters(&wakes);
}

uint32_t queue_wake_count(void) { return acquire(wakes); }

void queue_await_wake(uint32_t wake_count, uint64_t timeout_ns) {
    wait_for_change(&wakes, wake_count, timeout_ns);
}

void queue_lock(void) { lock_take(); }

void queue_unlock(void) {
    static bool was_due;
    bool due = used >= WAKE_BYTES, wake = due && !was_due;
    was_due = due;
    lock_drop_then(wake ? queue_wake_writer : NULL);
}

size_t chunk_seal(struct chunk_header *header, size_t length, enum chunk_kind kind) {
    uint64_t *payload = (uint64_t *)(header + 1), sum = kind + ((uint64_t)length << 32);
    size_t words = (length + 7) / 8;
    memset((uint8_t *)payload + length, 0, words * 8 - length);
    for (size_t i = 0; i < words; i++) sum += payload[i];
    *header = (struct chunk_header){kind, (uint32_t)length, ~sum};
    return sizeof *header + words * 8;
}

uint8_t *queue_reserve(size_t size, enum account account) {
    size += sizeof(struct chunk_header) + 8;
    size_t kept_free = account == ACCOUNT_NOTES       ? 0
                       : account == ACCOUNT_SUMMARIES ? NOTE_ROOM / 2
                                                      : NOTE_ROOM;
    if (used + size + kept_free > HALF_BYTES || !budget_allows(size, account)) return NULL;
    return filling + used + sizeof(struct chunk_header);
}

void queue_commit(size_t size, enum chunk_kind kind, enum account account) {
    size = chunk_seal((struct chunk_header *)(filling + used), size, kind);
    budget_spend(size, account);
    used += size;
}

void queue_shed(uint64_t room, bool (*discard)(const uint8_t *payload)) {
    if (used <= room) return;
    size_t kept = 0;
    for (size_t at = 0, size; at < used; at += size) {
        const struct chunk_header *header = (struct chunk_header *)(filling + at);
        size = sizeof *header + (header->length + 7ul) / 8 * 8;
        /* Once one is gone, no later rows may stay: they would not say what was lost before. */
        bool fits = kept == at && at + size <= room;
        if (!fits && header->kind == CHUNK_TABLE && discard((uint8_t *)(header + 1))) continue;
        memmove(filling + kept, header, size);
        kept += size;
    }
    budget_refund(used - kept);
    used = kept;
}

const uint8_t *queue_take(size_t *size) {
    queue_lock();
    uint8_t *full = filling;
    filling = writing;
    writing = full;
    *size = used;
    used = 0;
    queue_unlock();
    return full;
}
