/* Records a program that uses neither MPI nor torch from its start to its end, on request. */
#pragma once

#include "common.h"

/* As the library loads, and as the process ends. */
void serial_begin(void);
void serial_end(void);
/* For a process that turns out to be a rank after all. */
void serial_give_way(void);
/* Whether it has so far done too little to be worth a file, like most commands of a script. */
bool serial_is_idle(void);
