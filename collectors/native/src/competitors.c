#include "competitors.h"

#include <string.h>
#include <unistd.h>

#include "output.h"
#include "queue.h"
#include "tables.h"

/* The kernel counts a task's CPU time in steps of 10 ms. */
#define LEAST_WAIT_NS 30000000
/* Less waiting than that in this time is forgotten. */
#define SLIGHT_SPAN_NS 1500000000
#define LEAST_SPAN_NS 100000000
/* Searches may take this fraction of the time that the rank has lost anyway. */
#define COST_FRACTION 100
/* What is saved up pays for this many searches in a row. */
#define BURST 4
#define TASK_BITS 8

static uint32_t number_of(const struct competitor *task) {
    static struct {
        uint64_t digest;
        uint32_t number;
    } known[1 << TASK_BITS];
    uint64_t digest = mix(hash_text(task->name, strlen(task->name)), (uint64_t)task->thread);
    digest = mix(digest, task->is_children);
    digest = mix(digest, hash_text(task->child_name, strlen(task->child_name)));
    size_t at = spread(digest, TASK_BITS);
    if (known[at].digest == digest) return known[at].number;
    known[at].digest = digest, known[at].number = new_object_number();
    NOTE(note, 1800);
    note_format(&note, "{\"task\":%u,\"pid\":%d,\"tid\":%d,\"uid\":%d", known[at].number,
                task->process, task->thread, task->user);
    note_field(&note, "name", task->name);
    if (*task->cgroup) note_field(&note, "cgroup", task->cgroup);
    if (task->is_kernel) note_format(&note, ",\"kernel_thread\":true");
    if (task->is_children) note_format(&note, ",\"children\":true");
    if (*task->child_name) note_field(&note, "child_name", task->child_name);
    note_format(&note, ",\"parents\":[");
    for (int i = 0; i < MAX_PARENTS && task->parents[i]; i++)
        note_format(&note, "%s%d", i ? "," : "", task->parents[i]);
    note_format(&note, "]");
    note_submit_on(&note, ACCOUNT_EVIDENCE);
    return known[at].number;
}

static void record(const struct task_question *question, const struct task_answer *answer) {
    uint64_t rows[MAX_COMPETITORS][6], time = now();
    uint32_t count = 0;
    for (int i = 0; i < MAX_COMPETITORS; i++) {
        const struct competitor *task = &answer->competitors[i];
        /* A search that found nobody gets a row too. */
        if (!task->cpu_ns && (count || i < MAX_COMPETITORS - 1)) continue;
        uint64_t number = task->cpu_ns ? number_of(task) : 0;
        uint64_t row[] = {time,
                          number,
                          task->cpu_ns,
                          question->waited_ns,
                          question->span_ns,
                          (uint64_t)question->core};
        memcpy(rows[count++], row, sizeof row);
    }
    queue_lock();
    table_add(&(struct rows){TABLE_COMPETITORS, 0, *rows, LENGTH(*rows), count, 0},
              ACCOUNT_EVIDENCE);
    queue_unlock();
}

/* Returns false if it is too soon, or would cost too much. */
static bool search(struct task_question question) {
    static uint64_t cost_ns, debt_ns;
    uint64_t debt_left_ns = elapsed(question.waited_ns / COST_FRACTION, debt_ns);
    if (question.waited_ns < LEAST_WAIT_NS || debt_left_ns > (BURST - 1) * cost_ns) return false;
    if (question.span_ns < LEAST_SPAN_NS) return false;
    struct task_answer answer;
    uint64_t cpu_ns = output_cpu_ns();
    if (output_search_tasks(&question, &answer)) record(&question, &answer);
    cost_ns = output_cpu_ns() - cpu_ns, debt_ns = debt_left_ns + cost_ns;
    return true;
}

void competitors_check(int thread_id, int core, uint64_t queued_ns) {
    static uint64_t since, queued_before_ns;
    static int followed;
    struct task_question question = {getpid(), thread_id, core,
                                     elapsed(queued_before_ns, queued_ns),
                                     ns_of_ticks(now() - since)};
    bool is_slight = question.span_ns > SLIGHT_SPAN_NS && question.waited_ns < LEAST_WAIT_NS;
    if (followed != thread_id || is_slight || search(question))
        followed = thread_id, since = now(), queued_before_ns = queued_ns;
}

void competitors_check_worker(struct held_worker worker) {
    search(
        (struct task_question){getpid(), worker.id, worker.core, worker.queued_ns, worker.span_ns});
}
