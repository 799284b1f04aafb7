/* Looks in on the rank's main thread many times a second: where its code is, and who has its core.
 * The thread gets no signal and takes no lock for it. Only the writer comes here. */
#pragma once

#include "notes.h"

/* Reads the setting. Called before the writer starts. */
void evidence_prepare(void);
/* The writer must have a table of descriptors of its own by now. */
void evidence_start(void);
/* Takes a look if one is due. Returns when the next one is, on the wall clock. */
uint64_t evidence_look(uint64_t realtime_ns);
/* Twice a second, before the queue is written. */
void evidence_tick(bool is_flushing);
/* Adds the stack of the thread's latest standstill to a heartbeat. */
void evidence_report(struct note *note);
