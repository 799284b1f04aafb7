/* How much room there is where the recording goes. Asking may block, as a write may. */
#pragma once

#include "common.h"

struct space {
    uint64_t known, is_local, free_bytes;
    /* In the folder, if it was listed: the size of all ranks' files, and how many are growing. */
    uint64_t used_bytes, writers;
};

/* `path` is the rank's file. Neither it nor its folder need exist. */
struct space space_measure(const char *path, bool list_folder);
