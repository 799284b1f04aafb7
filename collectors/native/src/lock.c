#include "lock.h"

#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "system.h"
#include "tsan.h"

#define WIPE_ON_FORK 18 /* madvise, from Linux 4.14 */
#define RETRY_NS 1000000000u

#define BIT(signal) (1ul << ((signal)-1))
/* The kernel kills a process that blocks the signal of its own fault. */
#define FAULTS (BIT(SIGSEGV) | BIT(SIGBUS) | BIT(SIGFPE) | BIT(SIGILL) | BIT(SIGTRAP) | BIT(SIGSYS))

enum { FREE, HELD, AWAITED };

static uint32_t state;
static bool *is_original;
static function on_silent_fork;
static __thread uint32_t depth;
static __thread uint64_t program_mask;

void lock_take(void) {
    if (depth) {
        depth++;
        return;
    }
    int saved = errno;
    uint64_t blocked = ~FAULTS, before = 0;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &blocked, &before, sizeof blocked);
    bool *original = acquire(is_original);
    if (unlikely(original && !*original)) {
        *original = true;
        on_silent_fork();
    }
    uint32_t expected = FREE;
    if (!__atomic_compare_exchange_n(&state, &expected, HELD, false, __ATOMIC_ACQUIRE,
                                     __ATOMIC_RELAXED))
        while (exchange(state, AWAITED) != FREE) wait_for_change(&state, AWAITED, RETRY_NS);
    program_mask = before;
    depth = 1;
    if (!THREAD_SANITIZED) tsan_hide();
    errno = saved;
}

void lock_drop_then(function last_step) {
    int saved = errno;
    uint64_t mask = program_mask;
    bool outermost = depth && !--depth;
    if (outermost && !THREAD_SANITIZED) tsan_show();
    if (outermost && exchange(state, FREE) == AWAITED) wake_waiters(&state);
    if (last_step) last_step();
    if (outermost) syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
    errno = saved;
}

void lock_drop(void) { lock_drop_then(NULL); }

void lock_break(void) {
    while (depth) lock_drop();
}

void lock_reset(void) { release(state, FREE); }

void lock_watch_forks(function in_child) {
    bool *page = allocate(1);
    if (!page) return;
    *page = true;
    syscall(SYS_madvise, page, 1, WIPE_ON_FORK);
    on_silent_fork = in_child;
    release(is_original, page);
}
