/* The row that records one call, and the limits of its fields. */
#pragma once

#include "common.h"

#define RING_ROWS 1024
#define FIRST_PEER 2 /* 0 means no peer, and 1 means any peer */
#define SITE_BITS 15
/* Every site's number is below this. */
#define SITE_NUMBERS (1 << SITE_BITS)

/* One call. docs/format.md gives the fields' meanings. A time is 0 if the governor left it out. */
struct row {
    uint64_t start, end, bytes;
    uint32_t site, object, peer, tag, request, count;
};
