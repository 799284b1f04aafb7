/* The next level of evidence, which a watcher asks for when a finding needs it.
 *
 * It asks by writing a new number to a file beside the rank's. Each number buys a few seconds, so
 * a watcher that dies leaves nothing switched on. */
#pragma once

#include "common.h"

extern bool depth_wanted;

void depth_start(int world_size);
/* For the writer's thread, since it may block. */
void depth_poll(uint64_t monotonic_ns);
