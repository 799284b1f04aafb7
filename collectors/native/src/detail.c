#include "detail.h"

#include "clock.h"
#include "intervals.h"
#include "samples.h"

#define SECOND_NS 1000000000ul
#define STEPS_A_STRETCH 3
/* One stretch takes at most this fraction of its account's share. */
#define MOST_FRACTION 16
/* A pace is measured over this many steps, and is a slowdown if it is this much slower than usual.
 */
#define STEPS_A_PACE 16
#define SLOWER 1.15
#define PACE_MEMORY 8
#define SAMPLES_AN_INTERVAL 16

static struct {
    enum account account;
    uint64_t until_ns, spent_before;
} stretch;

static uint64_t control_bytes, control_slot;
static bool has_gaps;

static uint64_t stretch_bytes(void) { return budget_spent(stretch.account) - stretch.spent_before; }

static bool is_in_stretch(void) {
    return stretch.until_ns && stretch_bytes() < budget_share(stretch.account) / MOST_FRACTION;
}

enum account detail_account(void) { return is_in_stretch() ? stretch.account : ACCOUNT_TIMELINE; }

bool detail_wants_times(void) { return is_in_stretch(); }

void detail_note_gap(void) { has_gaps = true; }

/* A power of two of seconds, so that ranks with different steps still agree on where they begin. */
static uint64_t stretch_ns(void) {
    uint64_t length = SECOND_NS;
    while (length < STEPS_A_STRETCH * intervals_step_ns()) length *= 2;
    return length;
}

static void end_stretch(void) {
    if (stretch.until_ns && stretch.account == ACCOUNT_CONTROLS) control_bytes = stretch_bytes();
    stretch.until_ns = 0;
}

static void begin_stretch(enum account account, uint64_t until_ns) {
    if (!(has_gaps || budget_is_tight()) || is_in_stretch() || budget_balance(account) <= 0) return;
    end_stretch();
    stretch.account = account, stretch.until_ns = until_ns;
    stretch.spent_before = budget_spent(account);
    poke(sample_every_us, SAMPLE_US);
}

static bool has_slowed(struct pace *pace, uint64_t calls, uint64_t ticks) {
    pace->calls += calls, pace->ticks += ticks;
    uint64_t least_ns = most(SECOND_NS, STEPS_A_PACE * intervals_step_ns());
    if (!pace->calls || ns_of_ticks(pace->ticks) < least_ns) return false;
    double each = (double)pace->ticks / (double)pace->calls, usual = pace->usual;
    *pace = (struct pace){.usual = usual ? usual + (each - usual) / PACE_MEMORY : each};
    return usual && each > SLOWER * usual;
}

void detail_watch(struct pace *pace, uint64_t calls, uint64_t ticks, bool has_outlier) {
    if (has_slowed(pace, calls, ticks) || has_outlier)
        begin_stretch(ACCOUNT_SLOWDOWNS, clock_realtime_at(now()) + stretch_ns());
}

void detail_advance(uint64_t realtime_ns) {
    uint64_t length = stretch_ns(), slot = realtime_ns / length, every = 1;
    /* The second test is for a wall clock that was set back. */
    if (realtime_ns >= stretch.until_ns || stretch.until_ns - realtime_ns > 64 * length)
        end_stretch();
    if (budget_is_tight() && !is_in_stretch())
        poke(sample_every_us, most(SAMPLE_US, intervals_width_ns() / 1000 / SAMPLES_AN_INTERVAL));
    if (slot == control_slot) return;
    control_slot = slot;
    double bytes_a_slot = budget_rate(ACCOUNT_CONTROLS) * (double)length / SECOND_NS;
    while ((double)every * bytes_a_slot < (double)control_bytes && every < UINT32_MAX) every *= 2;
    if (slot % every == 0) begin_stretch(ACCOUNT_CONTROLS, (slot + 1) * length);
}
