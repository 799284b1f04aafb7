#include "team.h"

#include <errno.h>

#include "clock.h"
#include "descriptors.h"
#include "lock.h"
#include "system.h"
#include "text.h"

/* Less time off the core is an interrupt, or a thread waking up. */
#define LEAST_OFF_CPU_US 500
#define USUAL_MEMORY 16

static __thread uint64_t known_queued_ns;
/* How long the thread has lately been off its core without waiting for it, as when it sleeps. */
static __thread uint64_t usual_ticks;

/* The thread's wait for its core since the last call. Calls are rare, so the file is opened each
 * time, which saves a descriptor. */
static uint64_t newly_queued(void) {
    char text[96] = "";
    int saved = errno;
    lock_take();
    bool may_open = descriptors_may_open();
    lock_drop();
    if (may_open) read_text("/proc/thread-self/schedstat", text, sizeof text);
    errno = saved;
    uint64_t total_ns = nth_number(text, 1), new_ns = elapsed(known_queued_ns, total_ns);
    known_queued_ns += new_ns;
    return ticks_of_ns(new_ns);
}

struct share team_enter(const struct team *team) {
    bool is_long = team->last_length >= ticks_of_us(LEAST_OFF_CPU_US);
    return (struct share){is_long ? clock_ns(CLOCK_THREAD_CPUTIME_ID) : 0};
}

/* How long the thread has waited for its core since the region began. */
static uint64_t queued_by(const struct team *team, struct share share, uint64_t time) {
    uint64_t off_cpu_ticks = elapsed(team->forked_at, time);
    if (off_cpu_ticks >= ticks_of_us(LEAST_OFF_CPU_US) && share.cpu_ns)
        off_cpu_ticks =
            elapsed(ticks_of_ns(clock_ns(CLOCK_THREAD_CPUTIME_ID) - share.cpu_ns), off_cpu_ticks);
    if (off_cpu_ticks < ticks_of_us(LEAST_OFF_CPU_US)) return 0;
    usual_ticks -= usual_ticks / USUAL_MEMORY;
    if (off_cpu_ticks < usual_ticks) return 0;
    uint64_t queued = least(off_cpu_ticks, newly_queued());
    if (queued < off_cpu_ticks / USUAL_MEMORY) usual_ticks = off_cpu_ticks + off_cpu_ticks / 2;
    return queued;
}

void team_leave(struct team *team, struct share share, bool is_first_thread) {
    uint64_t ended = now(), queued = queued_by(team, share, ended), time = now();
    /* The scheduler often takes the core during those very system calls. */
    if (time - ended >= ticks_of_us(LEAST_OFF_CPU_US)) queued += time - ended;
    if (!queued) return;
    if (is_first_thread) {
        team->first_thread_queued = queued;
        return;
    }
    uint64_t seen = peek(team->held_up_until), own = time + queued;
    while (own > seen && !__atomic_compare_exchange_n(&team->held_up_until, &seen, own, true,
                                                      __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        continue;
}

/* A thread that ended early had that much to spare. */
uint64_t team_delay(const struct team *team, uint64_t joined_at) {
    return elapsed(joined_at + team->first_thread_queued, peek(team->held_up_until));
}
