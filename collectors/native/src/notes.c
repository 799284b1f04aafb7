#include "notes.h"

#include <stdarg.h>
#include <string.h>

#include "queue.h"
#include "text.h"

#define MAX_STRING 900

void note_format(struct note *note, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    note->used +=
        text_format_list(note->text + note->used, note->size - note->used, format, arguments);
    va_end(arguments);
}

void note_string(struct note *note, const char *text, size_t length) {
    size_t limit = note->used + MAX_STRING;
    note_format(note, "\"");
    for (size_t i = 0; i < length && note->used < limit; i++) {
        unsigned char c = (unsigned char)text[i];
        if (c < ' ' || c == '"' || c == '\\')
            note_format(note, "\\u%04x", c);
        else if (note->used + 1 < note->size)
            note->text[note->used++] = (char)c;
    }
    note_format(note, "\"");
}

void note_field(struct note *note, const char *name, const char *value) {
    note_format(note, ",\"%s\":", name);
    note_string(note, value, strlen(value));
}

void note_submit(struct note *note) { note_submit_on(note, ACCOUNT_NOTES); }

void note_submit_on(struct note *note, enum account account) {
    note_format(note, "}");
    if (note->used == note->size - 1) return;
    queue_lock();
    uint8_t *payload = queue_reserve(note->used, account);
    if (payload) {
        memcpy(payload, note->text, note->used);
        queue_commit(note->used, CHUNK_NOTE, account);
    }
    queue_unlock();
}

uint32_t new_object_number(void) {
    static uint32_t count;
    return __atomic_add_fetch(&count, 1, __ATOMIC_RELAXED);
}
