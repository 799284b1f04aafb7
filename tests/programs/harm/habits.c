/* habits CASE: things that a program may count on, with or without a collector inside it. */
#include "common.h"

#include <poll.h>
#include <time.h>

static int file, done;

static double seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* It lasts through two of the collector's looks at the host. */
static void reopen(int fd) {
    for (double end = seconds() + 2.2; seconds() < end;) {
        close(fd);
        usleep(20);
        CHECK(open("/dev/null", O_RDONLY) == fd);
    }
}

static void standard_input(void) { reopen(0); }
static void any_descriptor(void) { reopen(file); }

static void *first_call(void *unused) { return MPI_Barrier(WORLD), NULL; }

static void *start_threads(void *unused) {
    while (!LOAD(done)) pthread_join(spawn(first_call, NULL), NULL), usleep(2000);
    return NULL;
}

static void beside_new_threads(void) {
    pthread_t thread = spawn(start_threads, NULL);
    reopen(0);
    STORE(done, 1);
    pthread_join(thread, NULL);
}

static int pipe_ends[2];

/* The collector keeps no copy of a descriptor that was open when it started. */
static void pipe_closes(void) {
    struct pollfd reader = {pipe_ends[0], POLLIN, 0};
    close(pipe_ends[1]);
    CHECK(poll(&reader, 1, 20000) == 1 && reader.revents & POLLHUP);
}

static void *volatile in_data[] = {write, fclose, longjmp, dlsym, MPI_Barrier};
static const char *names[] = {"write", "fclose", "longjmp", "dlsym", "MPI_Barrier"};
static void *taken_early[5];

static __attribute__((noinline)) void take_addresses(void **out) {
    out[0] = write, out[1] = fclose, out[2] = longjmp, out[3] = dlsym, out[4] = MPI_Barrier;
}

static void pointers(void) {
    void *taken[5];
    take_addresses(taken);
    for (int i = 0; i < 5; i++) {
        CHECK(taken[i] == taken_early[i] && taken[i] == in_data[i]);
        CHECK(taken[i] == dlsym(RTLD_DEFAULT, names[i]));
    }
    CHECK(!((int (*)(int))taken[4])(WORLD));
}

static void plain(void) { CHECK(!MPI_Barrier(WORLD) && !fsync(file)); }

#ifdef OWN_OPTIONS
const char *__asan_default_options(void) { return "detect_leaks=0"; }
#endif

int main(int count, char **words) {
    take_addresses(taken_early);
    CHECK(!pipe(pipe_ends));
    MPI_Init(&count, &words);
    file = new_file("data");
#define CASE(name)                                                                                 \
    if (!strcmp(words[1], #name)) name(), puts("ok")
    CASE(standard_input);
    CASE(any_descriptor);
    CASE(beside_new_threads);
    CASE(pipe_closes);
    CASE(pointers);
    CASE(plain);
    return MPI_Finalize();
}
