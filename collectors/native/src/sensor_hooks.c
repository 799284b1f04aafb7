#include "sensor_hooks.h"

#include <stdlib.h>
#include <string.h>

#include "instrumented.h"
#include "numerics.h"
#include "openmp.h"

static bool is_wanted;

void sensor_hooks_start(void) {
    const char *setting = getenv("VAPRO_SENSORS");
    is_wanted = !setting || strcmp(setting, "off");
}

bool is_sensor_name(const char *name) {
    return is_wanted && (openmp_has(name) || numerics_has(name) || instrumented_has(name));
}

word sensor_wrapper(const char *name, word target) {
    if (openmp_has(name)) return openmp_wrapper(name, target);
    return numerics_has(name) ? numerics_wrapper(name, target) : instrumented_wrapper(name, target);
}
