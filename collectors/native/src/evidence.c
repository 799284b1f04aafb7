#include "evidence.h"

#include <stdlib.h>
#include <string.h>

#include "competitors.h"
#include "native_stack.h"
#include "profile.h"
#include "python_stack.h"
#include "python_threads.h"
#include "queue.h"
#include "recorder.h"
#include "safe_read.h"
#include "threads.h"

/* Each slot of the wall clock has one moment for a look, which is the same on all ranks. So a job
 * of many ranks is not held up by one after the other. */
#define SLOT_NS 20000000ul
#define MOST_STRIDE 32
/* Looks take this fraction of the time. */
#define COST_FRACTION 1600
#define COST_MEMORY 16
#define FIRST_COST_NS 25000
/* What a look costs beside the writer's own time: two task switches, and the kernel's copy. */
#define WAKE_UP_NS 10000
#define LOOK_BYTES 16
/* The room that is left would last this long. */
#define SPREAD_S 200
/* Since the last look. */
#define MANY_FAULTS 1000
#define STANDSTILL_US 1000000

static bool is_wanted, is_on, has_room = true;
static double bytes_a_second;
static struct driver driver;
static uint64_t moved_at;

/* A look whose compiled frames the kernel has yet to deliver. */
static struct look {
    uint64_t time;
    bool is_in_call, stands_still, is_kept;
    struct stack python;
} pending;

static struct {
    uint64_t time;
    struct stack stack;
} standstill;

void evidence_prepare(void) {
    const char *setting = getenv("VAPRO_EVIDENCE");
    is_wanted = !setting || strcmp(setting, "off");
}

void evidence_start(void) { is_on = is_wanted; }

static void follow_driver(void) {
    struct driver found = threads_driver();
    if (found.id != driver.id) {
        registers_follow(found.id);
        pending.time = 0;
    }
    if (found.id != driver.id || (found.rows != driver.rows && !found.is_polling)) moved_at = now();
    driver = found;
}

/* Without `registers`, the look has only Python's frames. */
static void finish(struct look *look, const struct registers *registers, enum doing doing) {
    struct stack stack = {0};
    if (registers) {
        bool is_current = look->stands_still && moved_at < look->time;
        struct walk walk = {*registers, look->python.depth > 0, is_current};
        look->is_in_call |= native_stack_read(walk, &stack);
    }
    for (uint32_t i = 0; i < look->python.depth; i++) stack_add(&stack, look->python.frames[i]);
    if (look->is_kept) profile_add(look->time, &stack, look->is_in_call ? IN_A_CALL : doing, 0);
    if (look->stands_still && stack.depth) standstill.time = look->time, standstill.stack = stack;
    look->time = 0;
}

/* Where the kernel does not let users profile, a recorded call still shows where its caller is. */
static bool registers_of_caller(struct registers *registers) {
    word call = 0, back = 0;
    if (!read_memory(driver.call_address, &call, sizeof call) || !call) return false;
    if (call == NEVER_RECORDED) return false;
    if (!read_memory(call - sizeof back, &back, sizeof back)) return false;
    *registers = (struct registers){back - 1, call, 0, false};
    return true;
}

static bool note_lock_holder(const struct look *look, word futex) {
    word holder = python_lock_holder(driver.python_state, futex);
    if (!holder || look->stands_still) return false;
    struct stack stack;
    python_stack_read(holder, &stack);
    python_want_thread_names();
    uint32_t key = python_thread_key(python_thread_identity(holder));
    if (look->is_kept) profile_add(look->time, &stack, AWAITING_INTERPRETER, key);
    return true;
}

static void take_look(bool is_kept) {
    struct registers registers;
    word futex;
    forget_changing();
    bool has_come = registers_collect(TRAP_SOON, &registers);
    if (pending.time) finish(&pending, has_come ? &registers : NULL, ON_CPU);

    struct look *look = &pending;
    look->stands_still = now() - moved_at > ticks_of_us(STANDSTILL_US);
    if (!is_kept && !look->stands_still) return;
    look->time = now(), look->is_kept = is_kept, look->is_in_call = driver.is_in_python_call;
    bool sleeps = registers_of_sleeper(&registers, &futex);
    if (sleeps && note_lock_holder(look, futex)) {
        look->time = 0;
        return;
    }
    python_stack_read(driver.python_state, &look->python);
    if (sleeps) {
        finish(look, &registers, SLEEPING);
    } else if (!registers_request(TRAP_SOON)) {
        bool is_in_call = registers_of_caller(&registers);
        look->is_in_call |= is_in_call;
        finish(look, is_in_call ? &registers : NULL, ON_CPU);
    }
}

/* A timer seldom finds the code that faults, because its time is spent in the kernel. */
static void look_at_page_faults(void) {
    static uint64_t faults_before;
    struct registers registers;
    if (registers_collect(TRAP_AT_PAGE_FAULT, &registers)) {
        struct stack stack;
        native_stack_read((struct walk){registers, true, false}, &stack);
        profile_add(pending.time ?: now(), &stack, AT_PAGE_FAULT, 0);
    }
    if (elapsed(faults_before, driver.page_faults) >= MANY_FAULTS && faults_before)
        registers_request(TRAP_AT_PAGE_FAULT);
    faults_before = driver.page_faults;
}

/* One slot in this many has a look, so that time and disk both suffice. Ranks with different
 * strides still look together, since strides are powers of two. */
static uint64_t stride_for(uint64_t cost_ns) {
    uint64_t stride = 1;
    while (stride < MOST_STRIDE && (cost_ns * COST_FRACTION > stride * SLOT_NS ||
                                    LOOK_BYTES * 1e9 > bytes_a_second * (double)(stride * SLOT_NS)))
        stride *= 2;
    return stride;
}

uint64_t evidence_look(uint64_t realtime_ns) {
    static uint64_t due_ns, cost_ns = FIRST_COST_NS;
    if (!is_on) return UINT64_MAX;
    /* The wall clock may have been set back. */
    if (realtime_ns < due_ns && due_ns - realtime_ns <= 2 * MOST_STRIDE * SLOT_NS) return due_ns;
    uint64_t began_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    follow_driver();
    if (driver.id) take_look(has_room);
    if (driver.id && has_room) look_at_page_faults();
    uint64_t spent_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns + WAKE_UP_NS;
    cost_ns += spent_ns / COST_MEMORY - cost_ns / COST_MEMORY;
    if (driver.id && has_room) competitors_check(driver.id, driver.core, registers_queued_ns());

    uint64_t stride = stride_for(cost_ns);
    uint64_t slot = (realtime_ns / SLOT_NS / stride + 1) * stride;
    /* The moment varies, so that looks do not keep step with the program. */
    return due_ns = slot * SLOT_NS + (mix(slot, 0) >> 32) % SLOT_NS;
}

void evidence_tick(bool is_flushing) {
    if (!is_on) return;
    python_want_thread_names();
    profile_flush(is_flushing);
    queue_lock();
    /* A run's first stacks are all new, so it may borrow a little from later. */
    double loan = (double)budget_share(ACCOUNT_EVIDENCE) / 8;
    double room = budget_balance(ACCOUNT_EVIDENCE) + loan;
    queue_unlock();
    has_room = room > 0, bytes_a_second = room / SPREAD_S;
}

void evidence_report(struct note *note) {
    if (!standstill.time) return;
    note_format(note, ",\"standstill\":%lu,\"stack\":[", standstill.time);
    for (uint32_t i = 0; i < standstill.stack.depth; i++) {
        struct frame frame = standstill.stack.frames[i];
        note_format(note, "%s[%u,%u]", i ? "," : "", frame.code, frame.place);
    }
    note_format(note, "]");
}
