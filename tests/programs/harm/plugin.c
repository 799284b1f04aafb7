/* A library that reports to the program as it loads, and writes a file when asked. */
#include <unistd.h>

int plugin_loaded(void);

__attribute__((constructor)) static void announce(void) {
    int fd = plugin_loaded();
    char byte;
    if (fd >= 0) (void)!pread(fd, &byte, 1, 0);
}

long plugin_write(int fd) { return pwrite(fd, "p", 1, 0); }
