/* Finished chunks on their way to the file. The lock is never held during IO, and a full queue
 * refuses a chunk instead of waiting, so no disk can hold up the job. */
#pragma once

#include "budget.h"

enum chunk_kind { CHUNK_NOTE = 1, CHUNK_TABLE = 2, CHUNK_HEARTBEAT = 3 };

struct chunk_header {
    uint32_t kind, length;
    uint64_t checksum;
};

bool queue_start(void);
/* The collector's lock, with a wake-up for the writer afterwards if one is due. */
void queue_lock(void);
void queue_unlock(void);
/* With the lock held: room for a payload of at most `size` bytes, or NULL. */
uint8_t *queue_reserve(size_t size, enum account account);
void queue_commit(size_t size, enum chunk_kind kind, enum account account);
/* With the lock held: beyond the first `room` bytes, removes the tables that `discard` accepts. */
void queue_shed(uint64_t room, bool (*discard)(const uint8_t *payload));
/* Everything queued so far. It stays valid until the next call. */
const uint8_t *queue_take(size_t *size);

void queue_wake_writer(void);
/* The writer reads this count before it works. If the count has changed by the time that the writer
 * waits, the wait ends at once, so no wake-up is lost. */
uint32_t queue_wake_count(void);
void queue_await_wake(uint32_t wake_count, uint64_t timeout_ns);

/* Pads the payload that follows a header and fills the header in. Returns the whole size. */
size_t chunk_seal(struct chunk_header *header, size_t length, enum chunk_kind kind);
