#include "share.h"

#include <stdlib.h>

#include "output.h"
#include "text.h"

/* The whole recording takes one part in this many of the space that would be free without it. */
#define TIMELINE_PARTS 20
/* The counts alone may take more. */
#define COUNTS_PARTS 4
/* With more ranks than this, each one listing the folder would burden the file system. */
#define MAX_LISTING_RANKS 256

static const char *const host_rank_variables[] = {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                                                  "LOCAL_WORLD_SIZE", "PALS_LOCAL_SIZE",
                                                  "SLURM_STEP_TASKS_PER_NODE"};

static uint64_t job_ranks, host_ranks;

void share_set_ranks(int world_size) {
    uint64_t all = world_size > 0 ? (uint64_t)world_size : 1, here = 0;
    for (size_t i = 0; i < LENGTH(host_rank_variables); i++) {
        const char *value = getenv(host_rank_variables[i]);
        if (value) here = most(here, nth_number(value, 0));
    }
    poke(job_ranks, all);
    poke(host_ranks, here ? least(here, all) : all);
}

uint64_t share_host_ranks(void) { return peek(host_ranks); }

/* The folder may also hold other launches, which run beside this one or have ended. */
static uint64_t part_of_space(struct space space, uint64_t ranks, uint64_t length, uint64_t parts) {
    uint64_t used = space.used_bytes ? space.used_bytes : length * ranks;
    uint64_t pool = (space.free_bytes + used) / parts;
    uint64_t unused = pool > used ? pool - used : 0;
    return least(pool / most(ranks, space.writers), length + unused / ranks);
}

uint64_t share_measure(uint64_t length) {
    static bool is_local;
    struct space space =
        output_space(peek(*(is_local ? &host_ranks : &job_ranks)) <= MAX_LISTING_RANKS);
    if (!space.known) return UINT64_MAX;
    is_local = space.is_local;
    uint64_t ranks = is_local ? peek(host_ranks) : peek(job_ranks);
    uint64_t for_counts = part_of_space(space, ranks, length, COUNTS_PARTS);
    return most(part_of_space(space, ranks, length, TIMELINE_PARTS),
                least(for_counts, COUNTS_ONLY_BYTES));
}
