#include "upkeep.h"

#include <errno.h>

#include "drain.h"
#include "python.h"
#include "queue.h"

/* Checks are closer together while the thread keeps losing its core, to place each loss well. */
#define CHECK_US 2500
#define DISTURBED_CHECK_US 800
#define DISTURBED_US 20000
/* A thread is calm if it has lately been off its core for less than one part in this many. */
#define CALM_FRACTION 100
/* A calm thread skips a check unless a piece took longer than usual by both of these together. */
#define LONGER_FRACTION 4
#define LONGER_US 300
#define USUAL_MEMORY 16
/* Upkeep that took longer than this was preempted, and how much of it was ours is not known. */
#define PREEMPTED_US 100

int recent_cpu;

static void add_upkeep(struct thread *t, uint64_t ticks) {
    if (ticks < ticks_of_us(PREEMPTED_US)) t->last_upkeep = ticks;
    poke(t->upkeep_ticks, t->upkeep_ticks + t->last_upkeep);
}

void thread_drain(struct thread *t) {
    int saved = errno;
    uint64_t start = now();
    queue_lock();
    drain(t, false);
    queue_unlock();
    add_upkeep(t, now() - start);
    errno = saved;
}

static bool is_calm(const struct sampler *sampler) {
    return sampler->recent_off_cpu_ns < RECENT_NS / CALM_FRACTION;
}

uint64_t check_up(struct thread *t, uint64_t time) {
    int saved = errno;
    /* The scheduler often takes the core during our system calls, so look again if it did. */
    for (int round = 0; round < 2; round++) {
        uint64_t start = time;
        sampler_check(&t->sampler, time);
        time = now();
        add_upkeep(t, time - start);
        if (t->sampler.head - acquire(t->sampler.tail) >= SAMPLE_ROWS)
            thread_drain(t), time = now();
        if (time - start < ticks_of_us(PREEMPTED_US)) break;
    }
    if (!t->number) poke(recent_cpu, t->sampler.cpu);
    poke(t->core, t->sampler.cpu), poke(t->python_state, python_own_state());
    poke(t->page_faults, t->sampler.totals[SAMPLE_minor_faults]);
    bool disturbed =
        !is_calm(&t->sampler) && time - t->sampler.left_core_at < ticks_of_us(DISTURBED_US);
    t->next_check = time + ticks_of_us(disturbed ? DISTURBED_CHECK_US : CHECK_US);
    errno = saved;
    return time;
}

/* A piece is a gap or a call. `piece` identifies it, and it ended at `time`. */
static uint64_t check_piece(struct thread *t, uint64_t piece, uint64_t began, uint64_t time) {
    uint32_t *usual_ticks = &t->usual_ticks[spread(piece, PIECE_BITS)];
    /* A piece whose start was not timed lasted at least since the check fell due. */
    uint64_t length = elapsed(began ? began : t->next_check, time);
    bool is_usual =
        length <= *usual_ticks + *usual_ticks / LONGER_FRACTION + ticks_of_us(LONGER_US);
    if (is_usual && t->next_check && is_calm(&t->sampler) && !sampler_is_due(&t->sampler, time)) {
        *usual_ticks -= *usual_ticks / USUAL_MEMORY * (length < *usual_ticks);
        t->next_check = time + ticks_of_us(CHECK_US);
        return time;
    }
    uint64_t after = check_up(t, time);
    if (t->sampler.left_core_at < time)
        *usual_ticks = (uint32_t)least(most(*usual_ticks, length), UINT32_MAX);
    return after;
}

uint64_t check_gap(struct thread *t, uint32_t site, uint64_t time) {
    const struct row *before =
        t->fold.row.count ? &t->fold.row : &t->ring[(t->head - 1) % RING_ROWS];
    return check_piece(t, (uint64_t)before->site << 32 | site, peek(before->end), time);
}

void check_call(struct thread *t, uint32_t site, uint64_t start, uint64_t end) {
    check_piece(t, (uint64_t)site << 48, start, end);
}
