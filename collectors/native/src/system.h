/* The collector's own dealings with the kernel. They bypass libc's entry points, so that other
 * tools neither count them nor take locks in them, and thread cancellation never lands there. */
#pragma once

#include <sys/types.h>

#include "common.h"

/* A descriptor that the job may close and reuse behind our back. */
struct owned_file {
    int fd;
    dev_t device;
    ino_t inode;
};

bool owned_open(struct owned_file *file, const char *path, int flags);
bool owned_adopt(struct owned_file *file, int fd);
bool owned_intact(const struct owned_file *file);
void owned_close(struct owned_file *file);

/* Reads the start of a file as a string; an empty one on failure. */
size_t read_text(const char *path, char *text, size_t size);

void *allocate(size_t size);
void deallocate(void *memory, size_t size);
void wait_for_change(uint32_t *value, uint32_t old, uint64_t timeout_ns);
void wake_waiters(uint32_t *value);
void warn(const char *format, ...) __attribute__((format(printf, 1, 2)));
