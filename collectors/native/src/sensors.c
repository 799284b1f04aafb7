#include "sensors.h"

#include <stdlib.h>
#include <string.h>

#include "instrumented.h"
#include "numerics.h"
#include "openmp.h"

extern char __start_vapro_sensors[] __attribute__((visibility("hidden")));
extern char __stop_vapro_sensors[] __attribute__((visibility("hidden")));

static bool is_wanted;
__thread word sensor_open_at;

bool is_sensor_code(word address) {
    return address >= (word)__start_vapro_sensors && address < (word)__stop_vapro_sensors;
}

void sensors_start(void) {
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

static void mark(enum operation op, const char *name, word place, double work) {
    struct thread *t = enter(op);
    if (t) record_mark(t, site_of_sensor(op, name, place), work);
}

void sensor_begin(const char *name, word place, double work) {
    mark(OP_section_begin, name, place, work);
}

void sensor_end(const char *name, word place) { mark(OP_section_end, name, place, 0); }
