/* Adds rows to the calling thread's own ring buffer, and empties it when it is full. */
#pragma once

#include "thread_state.h"
#include "upkeep.h"

INLINE void emit(struct thread *t, const struct row *row) {
    if (unlikely(!t->ring)) return;
    uint32_t head = t->head;
    /* Field by field: wide loads of what was just stored in narrow parts would stall. */
    struct row *slot = &t->ring[head % RING_ROWS];
    poke(slot->start, row->start), poke(slot->end, row->end), poke(slot->bytes, row->bytes);
    poke(slot->site, row->site), poke(slot->object, row->object), poke(slot->peer, row->peer);
    poke(slot->tag, row->tag), poke(slot->request, row->request), poke(slot->count, row->count);
    release(t->head, ++head);
    if (unlikely(head - acquire(t->tail) >= RING_ROWS)) thread_drain(t);
}

/* Adds the folded calls as one row. They ended by `limit`, or by now if that is 0. */
void fold_close(struct thread *t, uint64_t limit);
