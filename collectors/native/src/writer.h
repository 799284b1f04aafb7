/* The thread that moves the queue to the recording's file and keeps its heartbeat. */
#pragma once

#include "common.h"

/* Called before anything is recorded. The writer itself may start later. */
void writer_prepare(void);
bool writer_start(const char *directory, int rank);
size_t writer_header_bytes(void);
/* Waits until all that was recorded is written, or for 2 s if the disk does not answer. */
void writer_flush(void);
/* The same, and marks the recording as complete. */
void writer_finish(void);
