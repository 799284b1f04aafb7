#include "registers.h"

#include <fcntl.h>
#include <linux/perf_event.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "text.h"

#define RING_BYTES 32768
#define STACK_BYTES 28672
/* The timer is tried again until it finds the thread outside the kernel. So time in the kernel is
 * charged to the code that follows it, and a long system call is interrupted this often. */
#define RETRY_NS 250000
/* So many that the trap mostly springs where most faults are. */
#define FAULTS_BEFORE_TRAP 509

/* The frame pointer, stack pointer and instruction, in the order in which they are copied. */
#ifdef __x86_64__
#define REGISTER_MASK (1ul << 6 | 1ul << 7 | 1ul << 8)
#else
#define REGISTER_MASK (1ul << 29 | 1ul << 31 | 1ul << 32)
#endif
/* The words of a sample. The stack is followed by how much of it is real. */
enum { HEADER, ABI, FRAME_POINTER, STACK_POINTER, INSTRUCTION, STACK_SIZE, STACK };

/* An event of the kernel's profiler that copies the thread's registers once, and then stops. */
struct trap {
    int file;
    struct perf_event_mmap_page *ring;
    bool was_tried, is_set;
};

/* The writer's table of descriptors is its own, so the job cannot close these. */
static int syscall_file = -1, schedstat_file = -1, followed;
static struct trap traps[TRAP_KINDS];
static size_t page_bytes, ring_bytes;

/* The copy that was collected last. */
static struct {
    const char *data;
    uint64_t at;
    word stack, stack_bytes;
} copy;

static int open_task_file(int thread_id, const char *name) {
    char path[64];
    text_format(path, sizeof path, "/proc/self/task/%d/%s", thread_id, name);
    return (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
}

static void open_trap(struct trap *trap, enum trap_kind kind) {
    struct perf_event_attr event = {
        .type = PERF_TYPE_SOFTWARE,
        .size = PERF_ATTR_SIZE_VER3,
        .config = kind == TRAP_SOON ? PERF_COUNT_SW_CPU_CLOCK : PERF_COUNT_SW_PAGE_FAULTS,
        .sample_period = kind == TRAP_SOON ? RETRY_NS : FAULTS_BEFORE_TRAP,
        .sample_type = PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
        .sample_regs_user = REGISTER_MASK,
        .sample_stack_user = STACK_BYTES,
        .disabled = 1,
        .exclude_kernel = 1,
        .exclude_hv = 1};
    page_bytes = getauxval(AT_PAGESZ), ring_bytes = most(RING_BYTES, page_bytes);
    trap->was_tried = true;
    trap->file = (int)syscall(SYS_perf_event_open, &event, followed, -1, -1, PERF_FLAG_FD_CLOEXEC);
    if (trap->file < 0) return;
    void *memory = (void *)syscall(SYS_mmap, NULL, page_bytes + ring_bytes, PROT_READ | PROT_WRITE,
                                   MAP_SHARED, trap->file, 0L);
    trap->ring = memory == MAP_FAILED ? NULL : memory;
}

static void close_file(int file) {
    if (file >= 0) syscall(SYS_close, file);
}

void registers_follow(int thread_id) {
    for (struct trap *trap = traps; trap < traps + TRAP_KINDS; trap++) {
        if (trap->ring) syscall(SYS_munmap, trap->ring, page_bytes + ring_bytes);
        if (trap->was_tried) close_file(trap->file);
        *trap = (struct trap){0};
    }
    close_file(syscall_file), close_file(schedstat_file);
    followed = thread_id;
    syscall_file = open_task_file(thread_id, "syscall");
    schedstat_file = open_task_file(thread_id, "schedstat");
}

static void read_again(int file, char *text, size_t size) {
    long length = syscall(SYS_pread64, file, text, size - 1, 0L);
    text[length > 0 ? length : 0] = 0;
}

bool registers_of_sleeper(struct registers *registers, word *futex) {
    char text[256];
    read_again(syscall_file, text, sizeof text);
    if (!*text || starts_with(text, "running")) return false;
    /* The call's number and six arguments, or -1 in a page fault, come before the registers. */
    int skip = *text == '-' ? 1 : 7;
    *registers = (struct registers){nth_number(text, skip + 1), nth_number(text, skip), 0, false};
    *futex = *text != '-' && nth_number(text, 0) == SYS_futex ? nth_number(text, 1) : 0;
    return true;
}

bool registers_request(enum trap_kind kind) {
    struct trap *trap = &traps[kind];
    if (!trap->was_tried) open_trap(trap, kind);
    if (!trap->ring || trap->is_set) return trap->is_set;
    release(trap->ring->data_tail, acquire(trap->ring->data_head));
    return trap->is_set = !syscall(SYS_ioctl, trap->file, PERF_EVENT_IOC_REFRESH, 1L);
}

static word copied_word(uint64_t index) {
    word value;
    memcpy(&value, copy.data + (copy.at + index * sizeof value) % ring_bytes, sizeof value);
    return value;
}

bool registers_collect(enum trap_kind kind, struct registers *registers) {
    struct trap *trap = &traps[kind];
    if (!trap->is_set) return false;
    uint64_t head = acquire(trap->ring->data_head);
    copy.data = (char *)trap->ring + page_bytes;
    for (copy.at = trap->ring->data_tail; copy.at < head;) {
        uint64_t header = copied_word(HEADER);
        trap->is_set = false;
        if ((uint32_t)header == PERF_RECORD_SAMPLE && copied_word(ABI) == PERF_SAMPLE_REGS_ABI_64) {
            *registers = (struct registers){copied_word(INSTRUCTION), copied_word(STACK_POINTER),
                                            copied_word(FRAME_POINTER), true};
            uint64_t room = copied_word(STACK_SIZE);
            copy.stack = registers->stack;
            copy.stack_bytes = room ? least(copied_word(STACK + room / sizeof(word)), room) : 0;
            return true;
        }
        copy.at += most(header >> 48, sizeof header);
    }
    return false;
}

bool registers_read_copy(word address, word *value) {
    word offset = address - copy.stack;
    if (offset % sizeof(word) || offset >= copy.stack_bytes) return false;
    *value = copied_word(STACK + offset / sizeof(word));
    return true;
}

uint64_t registers_queued_ns(void) {
    char text[96];
    read_again(schedstat_file, text, sizeof text);
    return nth_number(text, 1);
}
