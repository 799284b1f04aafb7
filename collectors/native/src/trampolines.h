/* Hooks that must leave their caller's return address and arguments in place. */
#pragma once

#define FORTRAN_THUNKS 512
#define THUNK_SIZE 16
/* LLVM's fork takes any number of shared variables. With more than this, it is left alone. */
#define MAX_SHARED 32

#ifndef __ASSEMBLER__
#include "common.h"

extern function real_dlsym, fortran_targets[FORTRAN_THUNKS];

extern function llvm_fork_target;

void llvm_fork_trampoline(void);
void dlsym_trampoline(void);
/* Thunk i notes its return address in fortran_caller and jumps to fortran_targets[i]. */
void fortran_thunks(void);

/* A result other than NULL is returned in place of dlsym's. */
function before_dlsym(void *handle, const char *name);
#endif
