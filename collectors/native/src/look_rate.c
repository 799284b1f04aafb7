#include "look_rate.h"

#include "clock.h"
#include "queue.h"

/* Each slot of the wall clock has one moment for a look, which is the same on all ranks. So a job
 * of many ranks is not held up by one rank after the other. */
#define SLOT_NS 10000000ul
#define MOST_STRIDE 64

/* The fractions of the time that looks may take: always, and while the job is slow. */
#define CALM_FRACTION 1800
#define SLOW_FRACTION 100
/* The higher rate is paid from savings. They grow by these fractions of all time and of lost time.
 */
#define SAVING_FRACTION 5000
#define LOSS_FRACTION 30
#define MOST_SAVED_NS 20e6
/* What a look costs beside its own time: two task switches, and the kernel's copy of the stack. */
#define WAKE_UP_NS 15000
#define COST_MEMORY 4

#define LOOK_BYTES 16
/* The room that is left on the disk would last this long. */
#define SPREAD_S 100
/* A run's first stacks are all new, so it may borrow this part of its share from later. */
#define LOAN_PART 0.125

/* The job is slow when its calls come this much less often, beyond their usual wobble. */
#define SLOW_PART 0.07
/* Below this part of its pace, it is more likely in another phase than slow. */
#define OTHER_PHASE_PART 0.3
#define QUICK_MEMORY 2
#define RISING_MEMORY 8
#define SLOW_MEMORY 24

static double cost_ns = 4 * WAKE_UP_NS, saved_ns = MOST_SAVED_NS / 4, room_bytes = 1;
static bool is_slow;

static bool is_hurried(void) { return is_slow && saved_ns > 0; }

static bool is_affordable(uint64_t stride) {
    double gap_ns = (double)(stride * SLOT_NS);
    if (is_hurried()) return cost_ns * SLOW_FRACTION <= gap_ns && room_bytes > 0;
    return cost_ns * CALM_FRACTION <= gap_ns && LOOK_BYTES * 1e9 * SPREAD_S <= room_bytes * gap_ns;
}

uint64_t look_rate_next(uint64_t realtime_ns, uint64_t spent_ns) {
    cost_ns += ((double)(spent_ns + WAKE_UP_NS) - cost_ns) / COST_MEMORY;
    if (is_hurried()) saved_ns -= (double)(spent_ns + WAKE_UP_NS);
    /* Ranks with different strides still look together, since strides are powers of two. */
    uint64_t stride = 1;
    while (stride < MOST_STRIDE && !is_affordable(stride)) stride *= 2;
    uint64_t slot = (realtime_ns / SLOT_NS / stride + 1) * stride;
    /* The moment varies, so that looks do not keep step with the program. */
    return slot * SLOT_NS + (mix(slot, 0) >> 32) % SLOT_NS;
}

/* Returns the part of its pace that the job has lost, or 0. */
static double follow_pace(double pace) {
    static double usual, before, wobble;
    bool has_fallen = pace < usual * (1 - SLOW_PART) - wobble;
    double lost = has_fallen ? 1 - pace / usual : 0;
    double change = pace > before ? pace - before : before - pace;
    /* One large step is a change of level. */
    if (change > 4 * wobble + SLOW_PART * usual) change = 4 * wobble + SLOW_PART * usual;
    wobble += (change - wobble) / (change < wobble ? QUICK_MEMORY : RISING_MEMORY);
    /* A pace that was kept twice, as when start-up is over, is the new one. */
    double kept = pace < before ? pace : before;
    usual = kept > usual * (1 + SLOW_PART) ? kept : usual + (pace - usual) / SLOW_MEMORY;
    before = pace;
    return lost;
}

bool look_rate_tick(uint32_t rows) {
    static uint64_t ticked_at;
    static uint32_t rows_before;
    double span_ns = (double)ns_of_ticks(now() - (ticked_at ?: clock_origin.ticks)) + 1;
    double lost = follow_pace((uint32_t)(rows - rows_before) / span_ns);
    ticked_at = now(), rows_before = rows;
    is_slow = lost > 0;
    saved_ns += span_ns / SAVING_FRACTION;
    if (lost < 1 - OTHER_PHASE_PART) saved_ns += span_ns * lost / LOSS_FRACTION;
    if (saved_ns > MOST_SAVED_NS) saved_ns = MOST_SAVED_NS;
    queue_lock();
    room_bytes = budget_balance(ACCOUNT_EVIDENCE);
    room_bytes += LOAN_PART * (double)budget_share(ACCOUNT_EVIDENCE);
    queue_unlock();
    return is_slow;
}

bool look_rate_has_room(void) { return room_bytes > 0; }
