/* Preloaded into a rank: on a signal, touches fresh pages for 4 ms. */
#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>

static double seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void fault(int number) {
    int saved = errno;
    for (double end = seconds() + 0.004; seconds() < end;) {
        char *pages = mmap(NULL, 1 << 18, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (int at = 0; at < 1 << 18; at += 4096) pages[at] = (char)number;
        munmap(pages, 1 << 18);
    }
    errno = saved;
}

__attribute__((constructor)) static void start(void) { signal(SIGRTMIN + 3, fault); }
