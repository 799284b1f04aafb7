/* Each search reads every task's CPU time and last core, and compares them with the search before.
 * Only names and numbers are read: never a process's arguments, environment or memory. */
#include "tasks.h"

#include <dirent.h>
#include <sched.h>
#include <string.h>
#include <sys/auxv.h>

#include "clock.h"
#include "system.h"
#include "text.h"

#define TASK_BITS 15
#define KERNEL_THREAD 0x00200000
/* Over a longer time than this, a task may have had its CPU time on any core. */
#define RECENT_NS 3000000000u
#define TOO_BRIEF_NS 40000000
/* A task that shares a core fairly runs about as long as the other one waits. */
#define PLAUSIBLE_FACTOR 3
/* Children that never start a program have no name to find, so the looks must end. */
#define MAX_LOOKS 16

/* The fields of a `stat` file, counted from the state. */
enum { PARENT = 1, FLAGS = 6, USER = 11, SYSTEM, CHILDREN_USER, CHILDREN_SYSTEM };
enum { THREADS = 17, STARTED = 19, CORE = 36 };

struct task {
    int key; /* a process's id, or minus a thread's */
    int parent, core, threads;
    uint64_t started_ns, cpu_ns, children_ns;
    uint64_t ended_ns;       /* of its children's time, what had been seen before they ended */
    uint64_t child_seen_ns;  /* when one of its children was last seen on the core */
    uint64_t child_named_ns; /* the same for a child with a name of its own, `child_name` */
    bool is_running, has_ended, is_kernel;
    char name[32], child_name[32];
};

/* Those of this search and of the one before, packed so that few tasks touch few pages. */
static struct table {
    size_t count;
    uint16_t places[1 << TASK_BITS];
    struct task tasks[(1 << TASK_BITS) * 3 / 4];
} tables[2], *current = &tables[0], *before = &tables[1];

static uint64_t time_ns, searched_ns;
static const struct task_question *asked;

/* The process whose ended children took the most time, while their program is not known. */
static struct unnamed {
    struct task *parent;
    uint64_t cpu_ns;
    int core, looks_left;
} unnamed;

static uint16_t *place_in(struct table *table, int key) {
    size_t at = spread((uint32_t)key, TASK_BITS);
    while (table->places[at] && table->tasks[table->places[at]].key != key)
        at = (at + 1) % LENGTH(table->places);
    return &table->places[at];
}

static struct task *find(struct table *table, int key) {
    uint16_t place = *place_in(table, key);
    return place ? &table->tasks[place] : NULL;
}

static struct task *keep(const struct task *task) {
    if (current->count + 1 >= LENGTH(current->tasks)) return NULL;
    current->tasks[*place_in(current, task->key) = (uint16_t)++current->count] = *task;
    return &current->tasks[current->count];
}

static bool read_task(const char *path, int key, struct task *task) {
    char text[1024];
    read_text(path, text, sizeof text);
    /* The name may itself hold spaces and brackets. */
    const char *name = strchr(text, '('), *end = strrchr(text, ')');
    if (!name || !end || !end[1]) return false;
    const char *fields = end + 2;
    uint64_t tick_ns = 1000000000 / getauxval(AT_CLKTCK);
    *task = (struct task){
        .key = key,
        .parent = (int)nth_number(fields, PARENT),
        .core = (int)nth_number(fields, CORE),
        .threads = (int)nth_number(fields, THREADS),
        .started_ns = nth_number(fields, STARTED) * tick_ns,
        .cpu_ns = (nth_number(fields, USER) + nth_number(fields, SYSTEM)) * tick_ns,
        .children_ns =
            (nth_number(fields, CHILDREN_USER) + nth_number(fields, CHILDREN_SYSTEM)) * tick_ns,
        .is_running = *fields == 'R',
        .has_ended = *fields == 'Z',
        .is_kernel = nth_number(fields, FLAGS) & KERNEL_THREAD};
    text_format(task->name, sizeof task->name, "%.*s", (int)(end - name - 1), name + 1);
    return true;
}

static const struct task *earlier(const struct task *task) {
    const struct task *found = find(before, task->key);
    return found && found->started_ns == task->started_ns ? found : NULL;
}

/* Keeps the largest. */
static void offer(struct task_answer *answer, struct competitor competitor) {
    struct competitor *smallest = answer->competitors;
    for (struct competitor *each = smallest; each < answer->competitors + MAX_COMPETITORS; each++)
        if (each->cpu_ns < smallest->cpu_ns) smallest = each;
    if (competitor.cpu_ns > smallest->cpu_ns) *smallest = competitor;
}

static bool is_recent(uint64_t then_ns) { return then_ns && time_ns - then_ns < RECENT_NS; }

static bool is_plausible(uint64_t cpu_ns) {
    return is_recent(searched_ns) || cpu_ns <= PLAUSIBLE_FACTOR * asked->waited_ns;
}

static void consider(const struct task *task, int process, int thread, struct task_answer *answer) {
    if (task->core != asked->core || thread == asked->thread) return;
    const struct task *known = earlier(task);
    uint64_t cpu_ns = elapsed(known ? known->cpu_ns : 0, task->cpu_ns);
    /* The search before may have been for another of the rank's threads, a moment ago. */
    uint64_t since_ns = time_ns - searched_ns;
    if (task->is_running && since_ns < asked->span_ns / 2)
        cpu_ns = since_ns < TOO_BRIEF_NS ? task->cpu_ns : cpu_ns * (asked->span_ns / since_ns);
    /* Without an earlier reading, only a task that is new or wants the core now is a suspect. */
    bool is_measured = known || (searched_ns && task->started_ns >= searched_ns);
    if (!task->is_running && !(is_measured && is_plausible(cpu_ns))) return;
    struct competitor found = {least(cpu_ns, asked->waited_ns), process, thread,
                               .is_kernel = task->is_kernel};
    memcpy(found.name, task->name, sizeof found.name);
    offer(answer, found);
}

static void search_threads(int process, bool has_run, struct task_answer *answer) {
    char path[64];
    text_format(path, sizeof path, "/proc/%d/task", process);
    DIR *folder = has_run ? opendir(path) : NULL;
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        int thread = (int)nth_number(entry->d_name, 0);
        struct task task;
        text_format(path, sizeof path, "/proc/%d/task/%d/stat", process, thread);
        if (!thread || !read_task(path, -thread, &task)) continue;
        task.parent = process;
        consider(&task, process, thread, answer);
        keep(&task);
    }
    if (folder) closedir(folder);
}

static void search_processes(struct task_answer *answer) {
    DIR *folder = opendir("/proc");
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        char path[32];
        struct task task;
        int process = (int)nth_number(entry->d_name, 0);
        text_format(path, sizeof path, "/proc/%d/stat", process);
        if (!process || !read_task(path, process, &task)) continue;
        const struct task *known = earlier(&task);
        if (known) {
            task.child_named_ns = known->child_named_ns;
            task.child_seen_ns = known->child_seen_ns;
            memcpy(task.child_name, known->child_name, sizeof task.child_name);
        }
        keep(&task);
        if (task.threads > 1)
            search_threads(process, !known || known->cpu_ns != task.cpu_ns, answer);
        else
            consider(&task, process, process, answer);
    }
    if (folder) closedir(folder);
}

/* Threads of an idle process were not read again. A process that has ended is now in the children's
 * time of its nearest living ancestor, where what was seen of it must not count twice. */
static void carry_over(void) {
    for (const struct task *old = before->tasks + 1; old <= before->tasks + before->count; old++) {
        if (find(current, old->key)) continue;
        struct task *parent = find(current, old->parent);
        const struct task *gone = find(before, old->parent);
        if (old->key < 0) {
            if (parent && gone && parent->cpu_ns == gone->cpu_ns) keep(old);
            continue;
        }
        for (int i = 0; !parent && gone && i < MAX_PARENTS; i++)
            parent = find(current, gone->parent), gone = find(before, gone->parent);
        if (parent) parent->ended_ns += old->cpu_ns + old->children_ns;
    }
}

/* A child that needs less than a time slice is seen only before its turn, or after its end. */
static void note_child(struct task *parent, const struct task *child, int core) {
    if (child->core != core || !(child->is_running || child->has_ended)) return;
    parent->child_seen_ns = time_ns;
    /* Until it starts a program, a child has its parent's name. */
    if (!strcmp(child->name, parent->name)) return;
    parent->child_named_ns = time_ns;
    memcpy(parent->child_name, child->name, sizeof child->name);
}

static void note_new_children(void) {
    for (const struct task *new = current->tasks + 1; new <= current->tasks + current->count;
         new++) {
        if (new->key < 0 || new->key == asked->thread || earlier(new)) continue;
        struct task *parent = find(current, new->parent);
        if (parent) note_child(parent, new, asked->core);
    }
}

static bool has_named_child(const struct task *parent) {
    uint64_t named_ns = parent->child_named_ns;
    return named_ns && (named_ns >= searched_ns || is_recent(named_ns));
}

static uint64_t total_of(const struct task_answer *answer) {
    uint64_t total = 0;
    for (int i = 0; i < MAX_COMPETITORS; i++) total += answer->competitors[i].cpu_ns;
    return total;
}

/* Tasks that began and ended between two searches show only in their parent's count. */
static void search_ended(struct task_answer *answer) {
    uint64_t unexplained_ns = elapsed(total_of(answer), asked->waited_ns);
    unnamed = (struct unnamed){0};
    for (struct task *task = current->tasks + 1; task <= current->tasks + current->count; task++) {
        const struct task *known = task->key > 0 ? earlier(task) : NULL;
        uint64_t cpu_ns =
            known ? elapsed(known->children_ns + task->ended_ns, task->children_ns) : 0;
        if (!cpu_ns || !is_plausible(cpu_ns)) continue;
        cpu_set_t cores[4];
        if (!is_recent(task->child_seen_ns)) {
            if (sched_getaffinity(task->key, sizeof cores, cores)) continue;
            if (!CPU_ISSET_S((size_t)asked->core, sizeof cores, cores)) continue;
            cpu_ns /= (uint64_t)CPU_COUNT_S(sizeof cores, cores);
        }
        struct competitor found = {least(cpu_ns, unexplained_ns), task->key, task->key,
                                   .is_children = true};
        memcpy(found.name, task->name, sizeof found.name);
        if (has_named_child(task))
            memcpy(found.child_name, task->child_name, sizeof found.child_name);
        else if (found.cpu_ns > unnamed.cpu_ns)
            unnamed = (struct unnamed){task, found.cpu_ns, asked->core, MAX_LOOKS};
        offer(answer, found);
    }
}

/* The line of the unified hierarchy, unless an older one has more to say. */
static void read_cgroup(struct competitor *competitor) {
    char path[32], text[4096];
    text_format(path, sizeof path, "/proc/%d/cgroup", competitor->process);
    read_text(path, text, sizeof text);
    static const char *const labels[] = {"0::", ":cpuset:", ":cpu,cpuacct:", ":cpu:"};
    for (size_t i = 0; i < LENGTH(labels) && !*competitor->cgroup; i++) {
        const char *group = strstr(text, labels[i]);
        int length = group ? (int)strcspn(group += strlen(labels[i]), "\n") : 0;
        if (length > 1)
            text_format(competitor->cgroup, sizeof competitor->cgroup, "%.*s", length, group);
    }
}

static void describe(struct competitor *competitor) {
    char path[32], text[1024];
    text_format(path, sizeof path, "/proc/%d/status", competitor->process);
    read_text(path, text, sizeof text);
    competitor->user = strstr(text, "\nUid:") ? (int)number_after(text, "\nUid:") : -1;
    read_cgroup(competitor);
    const struct task *task = find(current, competitor->process);
    /* Another program's threads go by the program's name. */
    bool is_own = competitor->process == asked->process;
    if (task && !is_own && competitor->thread != competitor->process) {
        memcpy(competitor->name, task->name, sizeof task->name);
        competitor->thread = competitor->process;
    }
    for (int i = 0; task && i < MAX_PARENTS; i++)
        task = find(current, competitor->parents[i] = task->parent);
}

void tasks_search(const struct task_question *question, struct task_answer *answer) {
    struct table *older = before;
    before = current, current = older;
    memset(current->places, 0, sizeof current->places);
    current->count = 0;
    asked = question, time_ns = clock_ns(CLOCK_BOOTTIME);
    *answer = (struct task_answer){0};
    search_processes(answer);
    carry_over();
    note_new_children();
    search_ended(answer);
    /* Together they cannot have taken more than the rank lost. */
    uint64_t total = total_of(answer);
    double scale = total > asked->waited_ns ? (double)asked->waited_ns / (double)total : 1;
    for (int i = 0; i < MAX_COMPETITORS; i++) {
        struct competitor *each = &answer->competitors[i];
        if ((each->cpu_ns = (uint64_t)((double)each->cpu_ns * scale))) describe(each);
    }
    searched_ns = time_ns;
}

bool tasks_wants_look(void) { return unnamed.looks_left && !has_named_child(unnamed.parent); }

void tasks_look_at_children(void) {
    char path[64], children[1024];
    int parent = unnamed.parent->key;
    unnamed.looks_left--;
    text_format(path, sizeof path, "/proc/%d/task/%d/children", parent, parent);
    read_text(path, children, sizeof children);
    const char *rest = children;
    for (int process; (process = (int)take_number(&rest));) {
        struct task child;
        text_format(path, sizeof path, "/proc/%d/stat", process);
        if (find(before, process) || !read_task(path, process, &child)) continue;
        /* A long list is cut, perhaps within a number. */
        if (child.parent == parent) note_child(unnamed.parent, &child, unnamed.core);
    }
}
