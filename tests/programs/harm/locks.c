/* locks CASE: programs that are sound by themselves, but not beside a wrapper that takes a lock. */
#include "common.h"

#include <link.h>

static pthread_mutex_t log_mutex = PTHREAD_MUTEX_INITIALIZER;
static int file, waiting, done, parked;
static __thread int logs_on_load;

static void log_line(void) {
    STORE(waiting, 1);
    pthread_mutex_lock(&log_mutex);
    CHECK(write(file, "line\n", 5) == 5);
    pthread_mutex_unlock(&log_mutex);
}

int plugin_loaded(void) {
    if (logs_on_load) log_line();
    return file;
}

static void use_plugin(const char *path) {
    void *plugin = dlopen(path, RTLD_NOW);
    CHECK(plugin);
    CHECK(((long (*)(int))dlsym(plugin, "plugin_write"))(file) == 1);
    if (logs_on_load) log_line();
    dlclose(plugin);
}

static void *load_and_log(void *path) {
    logs_on_load = 1;
    for (int i = 0; i < 100; i++) use_plugin(path);
    return NULL;
}

/* Another thread waits for our mutex inside the loader, while we make calls from new places. */
static void write_while_awaited(void *(*other)(void *), int looks_up) {
    CHECK(dlopen("./first.so", RTLD_NOW));
    pthread_mutex_lock(&log_mutex);
    pthread_t thread = spawn(other, "./second.so");
    while (!LOAD(waiting)) usleep(100);
    usleep(5000);
    CHECK(write(file, "x", 1) == 1 && !MPI_Barrier(WORLD));
    if (looks_up) CHECK(dlsym(RTLD_DEFAULT, "puts"));
    pthread_mutex_unlock(&log_mutex);
    if (!looks_up) load_and_log("./third.so");
    pthread_join(thread, NULL);
}

static void threads(void) { write_while_awaited(load_and_log, 0); }

static int log_object(struct dl_phdr_info *info, size_t size, void *data) { return log_line(), 1; }
static void *list_objects(void *unused) { return dl_iterate_phdr(log_object, NULL), NULL; }
static void listing(void) { write_while_awaited(list_objects, 1); }

static void write_in_handler(int number) {
    int saved = errno;
    CHECK(write(file, "s", 1) == 1);
    errno = saved;
}

/* The handler interrupts the loader, also while it relocates. */
static void signals(void) {
    on_signal(SIGALRM, write_in_handler, 0);
    tick_every(100);
    for (int i = 0; i < 1000; i++) use_plugin("./first.so");
    tick_every(0);
}

static void await_child(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && !status);
}

static void *look_up(void *unused) {
    while (!LOAD(done)) dlsym(RTLD_DEFAULT, "puts");
    return NULL;
}

static void forks(void) {
    pthread_t thread = spawn(look_up, NULL);
    for (int i = 0; i < 40; i++) {
        pid_t child = fork();
        if (!child) use_plugin("./first.so"), _exit(0);
        await_child(child);
    }
    STORE(done, 1);
    pthread_join(thread, NULL);
}

/* Enough calls to fill the thread's ring, so that it needs the collector's lock. */
static void many_calls(void) {
    for (int i = 0; i < 1100; i++) MPI_Barrier(WORLD);
}

static void *keep_calling(void *unused) {
    while (!LOAD(done)) many_calls();
    return NULL;
}

/* The system call runs no fork handlers. */
static void bare_forks(void) {
    pthread_t thread = spawn(keep_calling, NULL);
    for (int i = 0; i < 40; i++) {
        pid_t child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
        if (!child) many_calls(), _exit(0);
        await_child(child);
    }
    STORE(done, 1);
    pthread_join(thread, NULL);
}

static void park(int number) {
    STORE(parked, 1);
    while (LOAD(parked)) nanosleep(&(struct timespec){0, 20000}, NULL);
}

/* As a garbage collector does, this stops another thread wherever it is, and works meanwhile. */
static void stopping(void) {
    on_signal(SIGUSR1, park, 0);
    pthread_t thread = spawn(keep_calling, NULL);
    for (int i = 0; i < 40; i++) {
        usleep(200);
        pthread_kill(thread, SIGUSR1);
        while (!LOAD(parked)) usleep(20);
        many_calls();
        STORE(parked, 0);
    }
    STORE(done, 1);
    pthread_join(thread, NULL);
}

static void reloads(void) {
    for (int i = 0; i < 7; i++) use_plugin("./first.so");
    CHECK(dlopen("./second.so", RTLD_LAZY));
}

static void no_start_files(void) { use_plugin("./bare.so"); }

int main(int count, char **words) {
    MPI_Init(&count, &words);
    file = new_file("log");
#define CASE(name)                                                                                 \
    if (!strcmp(words[1], #name)) name(), puts("ok")
    CASE(threads);
    CASE(listing);
    CASE(signals);
    CASE(forks);
    CASE(bare_forks);
    CASE(stopping);
    CASE(reloads);
    CASE(no_start_files);
    return MPI_Finalize();
}
