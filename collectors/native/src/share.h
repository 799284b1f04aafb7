/* This rank's share of the disk's free space, which the job may need for its results. */
#pragma once

#include "common.h"

/* A file this small holds the exact counts, and hardly any timeline. */
#define COUNTS_ONLY_BYTES 40000

/* Says how many ranks the job has. */
void share_set_ranks(int world_size);
/* How many of them are on this host, or all if the launcher does not say. */
uint64_t share_host_ranks(void);
/* The most that the rank's file, which is `length` long, may grow to. For the writer's thread,
 * since it may block. */
uint64_t share_measure(uint64_t length);
