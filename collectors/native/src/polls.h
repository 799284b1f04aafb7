/* Failed polls. A tight loop of them becomes one row: all are counted, and few are timed. */
#pragma once

#include "recorder.h"

void poll_failed(struct thread *t, enum operation op, void *from, struct row *row);
void poll_succeeded(struct thread *t, enum operation op, void *from, struct row *row);

INLINE void poll_begin(struct thread *t, struct row *row) {
    if (unlikely(!t->fold.untimed_polls)) {
        poke(t->timed_calls, t->timed_calls + 1);
        row->start = now();
        if (row->start >= t->next_check) row->start = check_up(t, row->start);
    }
}

/* Whether the poll found something, and so goes on as an ordinary call. */
INLINE bool poll_end(struct thread *t, enum operation op, void *from, struct row *row, bool found) {
    if (unlikely(found)) {
        poll_succeeded(t, op, from, row);
        return true;
    }
    if (unlikely(row->start)) {
        poll_failed(t, op, from, row);
    } else {
        t->fold.untimed_polls--;
        t->fold.row.count++;
    }
    leave();
    return false;
}
