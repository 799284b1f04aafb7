/* Writing the recording's file, and the messages that ask the scribe to do it. */
#pragma once

#include "space.h"
#include "system.h"

struct write_request {
    uint64_t offset, size; /* followed by the data */
};

/* As an offset, this asks for the number in the file whose name ends in ASK_SUFFIX. */
#define ASK UINT64_MAX
#define ASK_SUFFIX ".ask"
/* As offsets, these ask how much room there is, without and with a listing of the folder. */
#define MEASURE (UINT64_MAX - 1)
#define MEASURE_AND_LIST (UINT64_MAX - 2)
/* As an offset, this is followed by a `task_question`, and its reply by a `task_answer`. */
#define SEARCH_TASKS (UINT64_MAX - 3)

struct write_reply {
    uint64_t error, cpu_ns, asked;
    struct space space;
};

/* Opens the file if need be, creating its folder. Returns 0 or an errno. */
int disk_write(struct owned_file *file, char *path, const void *data, size_t size, uint64_t offset);

/* Each moves all the bytes over a socket, or fails. */
bool send_all(int socket, const void *data, size_t size);
bool receive_all(int socket, void *data, size_t size);
