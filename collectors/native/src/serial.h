/* Records a program that uses neither MPI nor torch from its start to its end, on request. */
#pragma once

#include "common.h"

/* Called as the library loads. Returns whether this process is to be recorded as a serial one. */
bool serial_enable(void);
/* These record the program's start and its end. */
void serial_begin(void);
void serial_end(void);
/* For a process that turns out to be a rank after all. */
void serial_disable(void);
/* Whether it has so far used too little CPU time to get a file, like most commands of a script. */
bool serial_is_idle(void);
