/* When a process starts and stops recording. Until it proves to be a rank, by starting MPI,
 * running a model or marking a section, it gets no thread, no file and no IO hook. */
#pragma once

#include "common.h"

/* Called once, as the library loads. Returns whether the process may later record into `folder`. */
bool process_allow(const char *folder);
bool process_may_record(void);
/* Starts recording. In a process that already records, only corrects its rank. */
bool process_start(int rank, int size, const char *abi_name, const char *mpi_version);
/* The same, for a process without MPI, whose rank comes from its launcher. */
bool process_start_plain(void);
/* Ends the recording, or prevents one from starting. */
void process_finish(void);
/* Says once why this process cannot be recorded. */
void process_decline(const char *reason);
