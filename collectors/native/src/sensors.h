/* Sensors: code that the program did not mark, and that is timed like a section. They are OpenMP
 * regions, calls of numerical libraries, and instrumented functions.
 *
 * Only the rank's first thread records them, and only the outermost one. */
#pragma once

#include "objects.h"
#include "recorder.h"

/* Code in this section runs the program's own work, so a stack that has it is in no call. */
#define SENSOR_CODE __attribute__((section("vapro_sensors")))
bool is_sensor_code(word address);

/* Where on the stack the open sensor is. An exception may leave it, so a flag would not do. */
extern __thread word sensor_open_at;

/* The calling thread, if it is the one that records sensors and is not inside one. Else NULL. */
INLINE struct thread *sensor_thread(void) {
    struct thread *t = local.thread;
    /* A torch rank is divided into phases already. */
    if (!t || t->number || t->uses_torch || local.call || !acquire(recording)) return NULL;
    return STACK_PLACE < sensor_open_at ? NULL : t;
}

/* `place` is an address in the code that the sensor is named after. */
void sensor_begin(const char *name, word place, double work);
void sensor_end(const char *name, word place);
/* Between these two, no other sensor is recorded. */
INLINE void sensor_cover(void) { sensor_open_at = STACK_PLACE; }
INLINE void sensor_uncover(void) { sensor_open_at = 0; }
