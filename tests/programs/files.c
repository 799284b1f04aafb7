/* Moves known numbers of bytes through each kind of IO call, and through things that are not files.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tally.h"

static char data[20000];

static void at_exit(void) {
    FILE *file = fopen("exit.txt", "w");
    CHECK(file && fputs("written at exit", file) >= 0 && !fclose(file));
}

int main(int argc, char **argv) {
    volatile int flags = O_RDWR; /* not a constant, so a fortified build calls __open_2 */
    volatile size_t amount = 7000;
    struct iovec parts[] = {{data, 3000}, {data, 4000}};
    atexit(at_exit);
    MPI_Init(&argc, &argv);

    close(creat("posix.dat", 0600));
    int fd = open("posix.dat", flags);
    errno = 1234;
    CHECK(write(fd, data, 10000) == 10000 && errno == 1234);
    CHECK(pwrite64(fd, data, 5000, 0) == 5000 && writev(fd, parts, 2) == 7000 && !fsync(fd));
    CHECK(pread(fd, data, amount, 0) == 7000 && preadv(fd, parts, 2, 0) == 7000);
    CHECK(lseek(fd, 16000, SEEK_SET) > 0 && read(fd, data, amount) == 1000);
    for (int i = 0; i < 100000; i++) CHECK(pread(fd, data, 1, 0) == 1);
    CHECK(pread(fd, data, 1, -1) == -1 && errno == EINVAL);
    close(fd);
    CHECK(open("missing", O_RDONLY) == -1 && errno == ENOENT);

    /* These reuse the number that the file had. */
    int ends[2];
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    CHECK(write(ends[0], data, 99) == 99 && read(ends[1], data, 99) == 99);
    close(ends[0]), close(ends[1]);
    fd = open("/proc/self/stat", O_RDONLY);
    CHECK(read(fd, data, 99) > 0 && !close(fd));

    FILE *file = fopen("stdio \"\n\xff.dat", "w+");
    CHECK(fprintf(file, "%d %.1f %s\n", 12, 3.5, "text") == 12 &&
          fwrite(data, 100, 60, file) == 60);
    rewind(file);
    CHECK(fgets(data, 100, file) && !strcmp(data, "12 3.5 text\n"));
    CHECK(fread(data, 1, amount, file) == 6000 && !fclose(file));

    if (!fork()) _exit(write(creat("child.dat", 0600), data, 5000) != 5000);
    int status;
    CHECK(wait(&status) > 0 && !status && wait(NULL) == -1 && errno == ECHILD);
    return MPI_Finalize();
}
