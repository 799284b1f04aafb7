/* mixed SEED: threads do things at random under a rain of signals. What it prints and its status
 * depend on the seed alone. */
#include "common.h"

#include <stdint.h>

#include "vapro.h"

#define WORKERS 4
#define STEPS 400

struct worker {
    uint64_t random, digest;
    int number, file;
};

/* glibc cannot fork in the middle of a dlopen, and the thread sanitizer not while a thread starts.
 */
static pthread_rwlock_t no_fork = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static pthread_mutex_t log_mutex = PTHREAD_MUTEX_INITIALIZER;
static FILE *log_file;
static int signal_file;
static long barriers, sends, loads;
static __thread jmp_buf way_out;
static __thread int is_child;

/* The thread sanitizer cannot see the loader's lock, with or without the collector. */
const char *__tsan_default_suppressions(void) { return "race:ld-linux"; }

static uint64_t below(struct worker *w, uint64_t limit) {
    w->random = w->random * 6364136223846793005u + 1442695040888963407u;
    return (w->random >> 33) % limit;
}

static void observe(struct worker *w, uint64_t value) {
    w->digest = (w->digest ^ value) * 1099511628211u;
}

static void log_line(void) {
    pthread_mutex_lock(&log_mutex);
    CHECK(fputs("line\n", log_file) >= 0 && !fflush(log_file));
    pthread_mutex_unlock(&log_mutex);
}

int plugin_loaded(void) {
    if (!is_child) log_line(), ADD(loads, 1);
    return -1;
}

static void write_in_handler(int number) {
    int saved = errno;
    CHECK(write(signal_file, "s", 1) == 1);
    errno = saved;
}

static void move_data(struct worker *w) {
    unsigned char data[9000];
    size_t size = 1 + below(w, sizeof data);
    memset(data, (int)below(w, 256), size);
    errno = 77;
    observe(w, (uint64_t)pwrite(w->file, data, size, (off_t)below(w, 20000)));
    observe(w, (uint64_t)errno);
    ssize_t got = pread(w->file, data, size, (off_t)below(w, 20000));
    for (ssize_t i = 0; i < got; i += 97) observe(w, data[i]);
}

static void use_stream(struct worker *w) {
    char name[32], line[32];
    sprintf(name, "stream-%d-%d", w->number, (int)below(w, 50));
    FILE *stream = fopen(name, "w+");
    observe(w, (uint64_t)fprintf(stream, "%d\n", (int)below(w, 100000)));
    rewind(stream);
    observe(w, (uint64_t)atoi(fgets(line, sizeof line, stream)));
    observe(w, (uint64_t)fclose(stream));
    observe(w, (uint64_t)(open("missing/file", O_RDONLY) < 0 ? errno : 0));
    log_line();
}

static long call_plugin(struct worker *w, const char *path) {
    void *plugin = dlopen(path, below(w, 2) ? RTLD_NOW : RTLD_LAZY);
    CHECK(plugin);
    long written = ((long (*)(int))dlsym(plugin, "plugin_write"))(w->file);
    CHECK(!dlclose(plugin));
    return written;
}

static void use_plugin(struct worker *w) {
    const char *paths[] = {"./first.so", "./second.so", "./third.so"};
    pthread_rwlock_rdlock(&no_fork);
    observe(w, (uint64_t)call_plugin(w, paths[below(w, 3)]));
    pthread_rwlock_unlock(&no_fork);
}

static void look_up(struct worker *w) {
    for (int i = 0; i < 50; i++) observe(w, !dlsym(RTLD_DEFAULT, "puts"));
}

static void fork_child(struct worker *w) {
    int status, code = (int)below(w, 100);
    pthread_rwlock_wrlock(&no_fork);
    pid_t child = fork();
    if (!child) {
        is_child = 1;
        for (int i = 0; i < 1100; i++) MPI_Barrier(WORLD);
        _exit(code + (int)call_plugin(w, "./first.so"));
    }
    pthread_rwlock_unlock(&no_fork);
    CHECK(waitpid(child, &status, 0) == child);
    observe(w, (uint64_t)status);
}

static void communicate(struct worker *w) {
    int flag, count = (int)below(w, 600);
    int own_communicator = WORLD + 1 + w->number;
    vapro_begin("exchange", count);
    for (int i = 0; i < count; i++) MPI_Barrier(own_communicator);
    for (int i = 0; i < count; i++) MPI_Iprobe(0, 0, WORLD, &flag, (void *)1);
    vapro_end("exchange");
    ADD(barriers, count);
}

static void jump_out(void) { longjmp(way_out, 1); }

static void leave_a_call(struct worker *w) {
    inside_next_call(jump_out);
    if (!setjmp(way_out)) SEND(0);
    ADD(sends, 1);
}

static void *brief(void *w) { return move_data(w), communicate(w), NULL; }

static void start_thread(struct worker *w) {
    pthread_rwlock_rdlock(&no_fork);
    pthread_join(spawn(brief, w), NULL);
    pthread_rwlock_unlock(&no_fork);
}

static void signal_self(struct worker *w) {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    observe(w, (uint64_t)sigismember(&blocked, SIGUSR1));
    observe(w, (uint64_t)raise(SIGUSR1));
}

static void *run(void *w) {
    void (*actions[])(struct worker *) = {move_data,   use_stream,   use_plugin,   look_up,
                                          communicate, leave_a_call, start_thread, signal_self};
    for (int step = 0; step < STEPS; step++)
        (below(w, 40) ? actions[below(w, sizeof actions / sizeof *actions)] : fork_child)(w);
    return NULL;
}

int main(int count, char **words) {
    struct worker workers[WORKERS];
    pthread_t threads[WORKERS];
    uint64_t seed = strtoull(words[1], NULL, 10), digest = 0;
    MPI_Init(&count, &words);
    log_file = fopen("log", "w");
    signal_file = new_file("signals");
    on_signal(SIGALRM, write_in_handler, 0);
    on_signal(SIGUSR1, write_in_handler, 0);
    tick_every(300);
    pthread_rwlock_rdlock(&no_fork);
    for (int i = 0; i < WORKERS; i++) {
        char name[32];
        sprintf(name, "data-%d", i);
        workers[i] = (struct worker){seed * WORKERS + (uint64_t)i, 0, i, new_file(name)};
        threads[i] = spawn(run, &workers[i]);
    }
    pthread_rwlock_unlock(&no_fork);
    for (int i = 0; i < WORKERS; i++) {
        pthread_join(threads[i], NULL);
        printf("worker %d saw %016lx\n", i, workers[i].digest);
        digest ^= workers[i].digest;
    }
    tick_every(0);
    /* How often a plug-in is really loaded depends on the timing. */
    printf("logged %ld lines\n", ftell(log_file) / 5 - loads);
    printf("count MPI_Barrier %ld\ncount MPI_Send %ld\n", barriers, sends);
    MPI_Finalize();
    return 10 + (int)(digest >> 40) % 50;
}
