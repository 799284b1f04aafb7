#include "ring.h"

void fold_close(struct thread *t, uint64_t limit) {
    struct fold *fold = &t->fold;
    if (fold->row.count > fold->timed_count) {
        /* Calls after the last timed one are taken to have kept the loop's pace. */
        uint64_t end = fold->row.end + (fold->row.count - fold->timed_count) * fold->period;
        fold->row.end = most(fold->row.end, least(end, limit ? limit : now()));
    }
    if (fold->polls) {
        fold->row.bytes = ns_of_ticks(fold->inside);
        poke(t->open_call.site, 0), poke(t->is_polling, false);
    }
    emit(t, &fold->row);
    *fold = (struct fold){0};
}
