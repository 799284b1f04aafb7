// escapes HOW CALL: leaves CALL in the way that HOW names, ten times, with 100 barriers and one
// fsync after each.
#include "common.h"

#include <sys/resource.h>
#include <ucontext.h>

static const char *how, *call;
static int file;
static jmp_buf plain;
static sigjmp_buf with_mask;
static void *builtin[5];
static ucontext_t outside, inside;

#define IS(name) !strcmp(how, name)
#define APART __attribute__((noinline))

static APART void escape() {
    if (IS("throw")) throw 1;
    if (IS("longjmp")) longjmp(plain, 1);
    if (IS("siglongjmp")) siglongjmp(with_mask, 1);
    if (IS("builtin")) __builtin_longjmp(builtin, 1);
    if (IS("setcontext")) setcontext(&outside);
    if (IS("pthread_exit")) pthread_exit(nullptr);
    if (IS("swapcontext")) swapcontext(&inside, &outside);
}

static APART void make_call() {
    int flag, requests[] = {1, 2};
    if (!strcmp(call, "write")) {
        // Past the limit on a file's size, the kernel sends a signal from within the call.
        CHECK(pwrite(file, "x", 1, 1l << 40) == -1);
        return;
    }
    inside_next_call(escape);
    if (!strcmp(call, "send")) SEND(0);
    if (!strcmp(call, "poll")) MPI_Iprobe(0, 0, WORLD, &flag, (void *)1);
    if (!strcmp(call, "wait")) MPI_Waitall(2, requests, (void *)1);
    __asm__ volatile("");
}

static APART void work() {
    for (int i = 0; i < 100; i++) MPI_Barrier(WORLD);
    CHECK(!fsync(file));
}

// These calls lie deeper than the one that was left, whose frame stays as it was.
static APART void work_deeper() {
    char untouched[1 << 16];
    work();
    __asm__ volatile("" : : "r"(untouched) : "memory");
}

static APART void call_deeper() {
    char untouched[1 << 12];
    make_call();
    __asm__ volatile("" : : "r"(untouched) : "memory");
}

static void *call_and_clean_up(void *) {
    struct Cleanup {
        ~Cleanup() { work_deeper(); }
    } cleanup;
    make_call();
    return nullptr;
}

static APART void round() {
    static char stack[1 << 18];
    volatile bool left = false;
    if (IS("pthread_exit")) {
        pthread_join(spawn(call_and_clean_up, nullptr), nullptr);
    } else if (IS("swapcontext")) {
        // This call is only suspended, and goes on after the others.
        getcontext(&inside);
        inside.uc_stack = {stack, 0, sizeof stack};
        inside.uc_link = &outside;
        makecontext(&inside, make_call, 0);
        swapcontext(&outside, &inside);
        work();
        swapcontext(&outside, &inside);
    } else if (IS("builtin")) {
        if (!__builtin_setjmp(builtin)) call_deeper();
        work();
    } else {
        if (IS("longjmp")) setjmp(plain);
        if (IS("siglongjmp")) sigsetjmp(with_mask, 1);
        if (IS("setcontext")) getcontext(&outside);
        try {
            if (!left) left = true, make_call();
        } catch (int) {
        }
        work_deeper();
    }
}

// A timer's handler jumps out of whatever is running, the collector's own code included.
static void jump_at_random() {
    static volatile int jumps, rounds;
    int flag;
    on_signal(
        SIGALRM, [](int) { siglongjmp(with_mask, 1); }, 0);
    if (!sigsetjmp(with_mask, 1)) tick_every(50);
    // Few enough calls that their rows fit in the collector's memory, however slow the disk is.
    if (++jumps < 3000) {
        while (++rounds < 50000) {
            SEND(0);
            MPI_Iprobe(0, 0, WORLD, &flag, (void *)1);
            CHECK(pwrite(file, "x", 1, 0) == 1);
        }
    }
    on_signal(SIGALRM, SIG_IGN, 0);
    for (int i = 0; i < 10; i++) work_deeper();
}

int main(int count, char **words) {
    how = words[1], call = words[2];
    MPI_Init(&count, &words);
    file = new_file("data");
    struct rlimit limit = {1l << 32, 1l << 32};
    setrlimit(RLIMIT_FSIZE, &limit);
    on_signal(
        SIGXFSZ, [](int) { escape(); }, SA_NODEFER);
    if (IS("random"))
        jump_at_random();
    else
        for (int i = 0; i < 10; i++) round();
    return MPI_Finalize();
}
