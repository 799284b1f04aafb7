#include "escapes.h"

#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <unwind.h>

#include "lock.h"
#include "ring.h"

/* If the call ends at this moment, it gets the row of one that failed: it took time, and moved
 * nothing. Otherwise it is only counted. */
static void abandon_call(bool ends_now) {
    struct thread *t = local.thread;
    lock_break();
    if (!local.call || local.call == NEVER_RECORDED) return;
    if (t) {
        struct row row = {t->open_call.start, now(), .site = t->open_call.site};
        poke(t->was_interrupted, true);
        poke(t->open_call.site, 0);
        bool is_timed = ends_now && row.site && !t->fold.polls;
        if (t->head - acquire(t->tail) >= RING_ROWS) thread_drain(t);
        if (t->fold.row.count) fold_close(t, row.end);
        if (is_timed) emit(t, &row);
    }
    leave();
}

/* The personality routine that WATCH_UNWINDING names. */
__attribute__((used)) _Unwind_Reason_Code on_unwinding(int version, _Unwind_Action actions) {
    (void)version;
    if (actions & _UA_CLEANUP_PHASE) abandon_call(true);
    return _URC_CONTINUE_UNWIND;
}

/* This catches the jumps that use no library function. An inner call lies deeper on the stack,
 * unless it is a signal handler's on a stack of its own. */
bool call_was_left(word stack) {
    if (stack < local.call) return false;
    int saved = errno;
    stack_t alternate = {0};
    syscall(SYS_sigaltstack, NULL, &alternate);
    errno = saved;
    if (alternate.ss_flags & SS_ONSTACK) return false;
    abandon_call(false);
    return true;
}

#define JUMPS(X) X(longjmp) X(_longjmp) X(siglongjmp) X(__longjmp_chk) X(setcontext)

enum {
#define X(symbol) HOOK_##symbol,
    JUMPS(X)
#undef X
};

#define X(symbol)                                                                                  \
    static word wrap_##symbol(word target, word value) {                                           \
        abandon_call(true);                                                                        \
        return ((word (*)(word, word))peek(jump_hooks[HOOK_##symbol].next))(target, value);        \
    }
JUMPS(X)
#undef X

struct hook jump_hooks[] = {
#define X(symbol) {#symbol, (function)wrap_##symbol, NULL},
    JUMPS(X){NULL, NULL, NULL}};
