#include "evidence.h"

#include <stdlib.h>
#include <string.h>

#include "competitors.h"
#include "look_rate.h"
#include "native_stack.h"
#include "profile.h"
#include "python_stack.h"
#include "python_threads.h"
#include "recorder.h"
#include "safe_read.h"
#include "threads.h"

/* Since the last look. */
#define MANY_FAULTS 1000
#define LONGEST_GAP_NS 1000000000u
/* In one tick. */
#define HELD_UP_NS 25000000
#define STANDSTILL_US 1000000

static bool is_wanted, is_on;
static struct driver driver;
static uint64_t moved_at, due_ns;

/* A look whose compiled frames the kernel has yet to deliver. */
static struct look {
    uint64_t time;
    uint32_t rows;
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
    bool has_called = found.rows - found.sensor_rows != driver.rows - driver.sensor_rows;
    if (found.id != driver.id || (has_called && !found.is_polling)) moved_at = now();
    driver = found;
}

/* Without `registers`, the look has only Python's frames. */
static void finish(struct look *look, const struct registers *registers, enum doing doing) {
    struct stack stack = {0};
    if (registers) {
        bool is_current = look->stands_still && (driver.is_polling || driver.rows == look->rows);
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
    look->rows = driver.rows;
    look->time = now(), look->is_kept = is_kept, look->is_in_call = driver.is_in_python_call;
    bool sleeps = registers_of_sleeper(&registers, &futex);
    if (sleeps && note_lock_holder(look, futex)) {
        look->time = 0;
        return;
    }
    python_stack_read(driver.python_state, &look->python);
    /* torch's compiled frames are deep and slow to follow, and its users think in Python's. */
    if (driver.uses_torch && look->python.depth && !look->stands_still) {
        finish(look, NULL, sleeps ? SLEEPING : ON_CPU);
    } else if (sleeps) {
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

uint64_t evidence_look(uint64_t realtime_ns) {
    if (!is_on) return UINT64_MAX;
    /* The wall clock may have been set back. */
    if (realtime_ns < due_ns && due_ns - realtime_ns < LONGEST_GAP_NS) return due_ns;
    uint64_t began_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    follow_driver();
    bool is_kept = driver.id && look_rate_has_room();
    if (driver.id) take_look(is_kept);
    if (is_kept && !driver.uses_torch) look_at_page_faults();
    uint64_t queued_ns = is_kept ? registers_queued_ns() : 0;
    due_ns = look_rate_next(realtime_ns, clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns);
    if (is_kept) competitors_check(driver.id, driver.core, queued_ns);
    return due_ns;
}

void evidence_tick(bool is_flushing) {
    if (!is_on) return;
    python_want_thread_names();
    profile_flush(is_flushing);
    follow_driver();
    if (is_flushing) return;
    static uint64_t held_up_ns;
    bool is_slow = look_rate_tick(driver.rows) || driver.held_up_ns - held_up_ns > HELD_UP_NS;
    held_up_ns = driver.held_up_ns;
    /* The next look was planned at the slow rate. */
    if (is_slow) due_ns = 0;
    if (!driver.id || !look_rate_has_room()) return;
    struct held_worker worker = workers_read(driver.id, is_slow);
    /* A thread that shares the driver's core has the driver's competitors. */
    if (worker.id && worker.core != driver.core) competitors_check_worker(worker);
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
