#include "polls.h"

/* Polls further apart than this have work between them, which is worth timing. */
#define LOOP_GAP_US 5
#define MAX_STRIDE 64
/* Long spins are cut, so that a killed or watched job shows them. */
#define MAX_FOLD_US 100000

void poll_failed(struct thread *t, enum operation op, void *from, struct row *row) {
    struct fold *fold = &t->fold;
    row->end = now();
    uint64_t duration = row->end - row->start;
    if (fold->polls) {
        uint32_t polls = fold->row.count - fold->timed_count + 1;
        uint64_t period = (row->end - fold->row.end) / (polls ? polls : 1);
        if (period <= duration + ticks_of_us(LOOP_GAP_US) &&
            row->end - fold->row.start < ticks_of_us(MAX_FOLD_US)) {
            fold->timed_count = ++fold->row.count;
            fold->row.end = row->end;
            /* A preempted poll says nothing about its untimed neighbours. */
            bool usual = period <= ticks_of_us(LOOP_GAP_US);
            if (usual) fold->period = period;
            fold->inside += usual && duration < period ? duration * polls : period * polls;
            if (fold->stride < MAX_STRIDE) fold->stride *= 2;
            fold->untimed_polls = fold->stride - 1;
            if (row->end >= t->next_check) check_up(t, row->end);
            return;
        }
    }
    if (fold->row.count) fold_close(t, row->start);
    row->site = site_number(op, from);
    show_open_call(t, row);
    poke(t->is_polling, true);
    *fold = (struct fold){.row = {row->start, row->end, .site = row->site, .count = 1},
                          .stride = 1,
                          .timed_count = 1,
                          .inside = duration,
                          .polls = true};
    if (row->end >= t->next_check) check_up(t, row->end);
}

void poll_succeeded(struct thread *t, enum operation op, void *from, struct row *row) {
    row->end = now();
    if (!row->start) row->start = row->end;
    if (t->fold.row.count) fold_close(t, row->start);
    row->site = site_number(op, from);
    if (peek(t->governor.is_on)) governor_count_timed(&t->governor, row->site);
}
