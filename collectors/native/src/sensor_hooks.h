/* Finds the sensor, if there is one, for a function that the program imports. */
#pragma once

#include "common.h"

/* Reads the setting, as the library loads. */
void sensor_hooks_start(void);
/* For work inside the loader: what to put in an import slot that leads to `target`, or 0. */
bool is_sensor_name(const char *name);
word sensor_wrapper(const char *name, word target);
