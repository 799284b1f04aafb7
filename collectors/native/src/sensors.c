#include "sensors.h"

extern char __start_vapro_sensors[] __attribute__((visibility("hidden")));
extern char __stop_vapro_sensors[] __attribute__((visibility("hidden")));

__thread word sensor_open_at;

bool is_sensor_code(word address) {
    return address >= (word)__start_vapro_sensors && address < (word)__stop_vapro_sensors;
}

static void mark(enum operation op, const char *name, word place, double work) {
    struct thread *t = enter(op);
    if (!t) return;
    poke(t->sensor_rows, t->sensor_rows + 1);
    record_mark(t, site_of_sensor(op, name, place), work);
}

void sensor_begin(const char *name, word place, double work) {
    mark(OP_section_begin, name, place, work);
}

void sensor_end(const char *name, word place) { mark(OP_section_end, name, place, 0); }
