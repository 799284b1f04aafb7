#include "schema.h"

#include "competitors.h"
#include "host.h"
#include "intervals.h"
#include "profile.h"
#include "tables.h"
#include "workers.h"

/* This puts a comma before every name, so each list is used from its second character. */
#define X(name) ",\"" #name "\""

void schema_describe(struct note *note) {
    note_format(note, ",\"tables\":[{\"name\":\"calls\",\"columns\":[%s]}", &(CALL_COLUMNS(X))[1]);
    note_format(note, ",{\"name\":\"samples\",\"columns\":[%s", &(SAMPLE_COLUMNS(X))[1]);
    for (int i = 0; i < counter_count; i++) note_format(note, ",\"%s\"", counter_names[i]);
    note_format(note,
                "]},{\"name\":\"clock\",\"columns\":[\"time\",\"monotonic_ns\",\"realtime_ns\"]}");
    note_format(note, ",{\"name\":\"host\",\"columns\":[%s]}", &(HOST_COLUMNS(X))[1]);
    intervals_describe(note);
    note_format(note, ",{\"name\":\"frames\",\"columns\":[%s]}", &(FRAME_COLUMNS(X))[1]);
    note_format(note, ",{\"name\":\"profile\",\"columns\":[%s]}", &(PROFILE_COLUMNS(X))[1]);
    note_format(note, ",{\"name\":\"competitors\",\"columns\":[%s]}", &(COMPETITOR_COLUMNS(X))[1]);
    note_format(note, ",{\"name\":\"threads\",\"columns\":[%s]}", &(WORKER_COLUMNS(X))[1]);
    tables_describe_python(note);
    note_format(note, "],\"deep_counters\":%d", counter_count - cheap_counter_count);
}
