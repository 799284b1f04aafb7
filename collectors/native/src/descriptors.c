#include "descriptors.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "clock.h"
#include "lock.h"
#include "system.h"
#include "text.h"

#ifndef SYS_close_range
#define SYS_close_range 436 /* from Linux 5.9 */
#endif
#define UNSHARE_FIRST 2
#define REOPEN_NS 1000000000u

static uint64_t reserved_until_ns;

bool descriptors_go_private(void) {
    if (syscall(SYS_close_range, STDERR_FILENO + 1, ~0u, UNSHARE_FIRST)) {
        static char status[4096];
        if (syscall(SYS_unshare, CLONE_FILES)) return false;
        /* This makes room to open a file, even if the table is full. */
        syscall(SYS_close, STDIN_FILENO);
        read_text("/proc/self/status", status, sizeof status);
        uint64_t table_size = number_after(status, "\nFDSize:") ?: 1 << 16;
        for (uint64_t fd = STDERR_FILENO + 1; fd < table_size; fd++) syscall(SYS_close, fd);
    }
    syscall(SYS_close, STDIN_FILENO);
    syscall(SYS_close, STDOUT_FILENO);
    return true;
}

bool descriptors_may_open(void) { return clock_ns(CLOCK_MONOTONIC) >= reserved_until_ns; }

void descriptors_closing(int fd) {
    if (fd < 0 || fd > STDERR_FILENO) return;
    lock_take();
    reserved_until_ns = clock_ns(CLOCK_MONOTONIC) + REOPEN_NS;
    lock_drop();
}
