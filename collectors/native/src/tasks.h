/* Finds the tasks that ran on a core while a rank waited for it. This runs in the scribe. */
#pragma once

#include "common.h"

#define MAX_COMPETITORS 4
#define MAX_PARENTS 8

struct task_question {
    int process, thread, core;   /* of the one who waited */
    uint64_t waited_ns, span_ns; /* how long it waited, in how much time */
};

struct competitor {
    uint64_t cpu_ns; /* 0 in an unused entry */
    int process, thread, user, parents[MAX_PARENTS];
    bool is_kernel;
    bool is_children; /* the time is that of children of the process, which have ended */
    char name[32], cgroup[200];
    char child_name[32]; /* the program that those children ran, if one was seen */
};

struct task_answer {
    struct competitor competitors[MAX_COMPETITORS];
};

void tasks_search(const struct task_question *question, struct task_answer *answer);

/* A search may find the time of short-lived children, but catch none of them alive.
 * More looks at their parent then find their name for the next search. */
bool tasks_wants_look(void);
void tasks_look_at_children(void);
