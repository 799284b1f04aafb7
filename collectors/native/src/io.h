/* Wrappers for POSIX and stdio calls. Like the MPI ones they pass machine words on unread. */
#pragma once

#include "hook_table.h"

extern struct hook io_hooks[];
