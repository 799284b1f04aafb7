/* The way to the file: through the scribe (../scribe.c) if it can be started, and else directly.
 * For the writer's thread only, since every call may block. */
#pragma once

#include "space.h"
#include "tasks.h"

/* Finds the scribe. Unlike the rest, this is for the thread that starts the writer. */
void output_prepare(void);
void output_start(const char *file_path);
/* Returns 0 or an errno. */
int output_write(const void *data, size_t size, uint64_t offset);
/* Shows what was written to other hosts, and returns the number that a watcher left, or 0. */
uint64_t output_ask(void);
struct space output_space(bool list_folder);
void output_stop(void);
uint64_t output_cpu_ns(void);
/* For a forked child, which must not keep the scribe alive. */
void output_abandon(void);
/* Only the scribe searches, since a read of another task's state can get stuck. */
bool output_search_tasks(const struct task_question *question, struct task_answer *answer);
