/* The wrappers of MPI calls. The first call after MPI has started also starts the recording. */
#pragma once

#include "hook_table.h"

extern struct hook mpi_hooks[];
