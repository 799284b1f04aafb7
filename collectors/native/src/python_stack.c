#include "python_stack.h"

#include <string.h>

#include "clock.h"
#include "notes.h"
#include "python.h"
#include "python_layouts.h"
#include "safe_read.h"

#define PLACE_BITS 11
#define FUNCTION_BITS 12
#define MAX_NAME 300
#define MAX_THREADS 256
#define MAX_LINE_BYTES 65536
/* A code object can be freed, and another be made at its address. */
#define TRUSTED_US 30000000
/* The interpreter lock lies within this of the start of the runtime's record. */
#define RUNTIME_BYTES (256 << 10)

static const struct python_layout *layout;

static bool choose_layout(void) {
    size_t index = (size_t)(python_version() - OLDEST_PYTHON);
    layout = index < LENGTH(python_layouts) ? &python_layouts[index] : NULL;
    return layout;
}

static word word_in(const uint8_t *record, size_t offset) {
    word value;
    memcpy(&value, record + offset, sizeof value);
    return value;
}

static word word_at(word address) {
    word value;
    return read_memory(address, &value, sizeof value) ? value : 0;
}

/* Adds the end of a string as a JSON field, with escapes for all but ASCII. */
static bool add_string(struct note *note, const char *field, word string) {
    uint8_t head[STRING_FLAGS + 1], data[4 * MAX_NAME];
    if (!read_memory(string, head, sizeof head)) return false;
    size_t width = head[STRING_FLAGS] >> 2 & 7, length = word_in(head, OBJECT_LENGTH);
    size_t kept = least(length, MAX_NAME);
    bool is_ascii = head[STRING_FLAGS] & STRING_IS_ASCII;
    word start = string + (is_ascii ? layout->string.ascii : layout->string.other);
    if (!width || width > 4 || !read_memory(start + (length - kept) * width, data, kept * width))
        return false;
    note_format(note, ",\"%s\":\"", field);
    for (size_t i = 0; i < kept; i++) {
        uint32_t c = 0;
        memcpy(&c, data + i * width, width);
        if (c >= ' ' && c <= '~' && c != '"' && c != '\\')
            note_format(note, "%.*s", 1, (char *)data + i * width);
        else
            note_format(note, "\\u%04x", c < 0xd800 || (c > 0xdfff && c < 0xffff) ? c : 0xfffd);
    }
    note_format(note, "\"");
    return true;
}

static uint32_t function_number(const uint8_t *code) {
    static struct {
        uint64_t digest;
        uint32_t number;
    } functions[1 << FUNCTION_BITS];
    static size_t count;
    NOTE(names, 13 * MAX_NAME);
    if (!add_string(&names, "file", word_in(code, layout->code.file)) ||
        !add_string(&names, "function", word_in(code, layout->code.name)))
        return 0;
    uint64_t digest = hash_text(names.text, names.used) | 1;
    size_t at = spread(digest, FUNCTION_BITS);
    while (functions[at].digest && functions[at].digest != digest)
        at = (at + 1) % LENGTH(functions);
    if (!functions[at].digest && count < LENGTH(functions) * 3 / 4) {
        NOTE(note, 14 * MAX_NAME);
        functions[at].digest = digest, functions[at].number = new_object_number(), count++;
        note_format(&note, "{\"code\":%u%s", functions[at].number, names.text);
        note_submit(&note);
    }
    return functions[at].number;
}

/* Before 3.11, a table of lines has pairs of steps: in bytes of code, and in lines. */
static int line_by_pairs(const uint8_t *at, const uint8_t *end, int line, long position) {
    const int8_t no_line = -128;
    bool is_oldest = python_version() == OLDEST_PYTHON;
    for (long reached = 0; at + 1 < end; at += 2) {
        reached += at[0];
        if (is_oldest && reached > position) break;
        if (is_oldest || (int8_t)at[1] != no_line) line += (int8_t)at[1];
        if (reached > position) break;
    }
    return line;
}

/* From 3.11, each entry begins with a byte that has its top bit set, a form, and a length. */
static int line_by_entries(const uint8_t *at, const uint8_t *end, int line, long position) {
    enum { SAME_LINE = 10, NO_COLUMNS = 13, LONG_FORM = 14 };
    for (long reached = 0; at < end && reached <= position;) {
        int form = *at >> 3 & 15;
        reached += 2 * ((*at++ & 7) + 1);
        if (form > SAME_LINE && form < NO_COLUMNS) line += form - SAME_LINE;
        if (form == NO_COLUMNS || form == LONG_FORM) {
            int step = 0, shift = 0;
            do step |= at < end ? (*at & 63) << shift : 0;
            while (at < end && *at++ & 64 && (shift += 6) < 24);
            line += step & 1 ? -(step >> 1) : step >> 1;
        }
        while (at < end && !(*at & 128)) at++;
        line &= 0xffffff;
    }
    return line;
}

static uint32_t line_of(const uint8_t *code, long position) {
    static uint8_t table[MAX_LINE_BYTES];
    word lines = word_in(code, layout->code.lines), length = word_at(lines + OBJECT_LENGTH);
    int first = (int)(word_in(code, layout->code.first_line) & 0xffffff);
    if (length > sizeof table || !read_memory(lines + BYTES_DATA, table, length)) return 0;
    int line = layout->code.instructions ? line_by_entries(table, table + length, first, position)
                                         : line_by_pairs(table, table + length, first, position);
    return line > 0 ? (uint32_t)line : 0;
}

/* In bytes from the code's first instruction. */
static long position_of(const uint8_t *frame, word code) {
    word value = word_in(frame, layout->frame.position);
    if (layout->code.instructions) return (long)(value - code - layout->code.instructions);
    return (long)(int)value * (python_version() == OLDEST_PYTHON ? 1 : 2);
}

static struct frame place_of(word code, long position) {
    static struct place {
        word code;
        long position;
        uint64_t read_at;
        struct frame frame;
    } places[1 << PLACE_BITS];
    struct place *place = &places[spread(mix(code, (word)position), PLACE_BITS)];
    bool is_known = place->code == code && place->position == position;
    if (is_known && now() - place->read_at < ticks_of_us(TRUSTED_US)) return place->frame;
    uint8_t record[MAX_CODE_BYTES];
    if (!read_memory(code, record, sizeof record) ||
        word_in(record, OBJECT_TYPE) != python_code_type())
        return (struct frame){0, 0};
    struct frame frame = {function_number(record), line_of(record, position)};
    *place = (struct place){code, position, now(), frame};
    return frame;
}

void python_stack_read(word state, struct stack *stack) {
    stack->depth = 0;
    if (!state || !choose_layout()) return;
    word at = word_at(state + layout->state.frame);
    if (at && layout->state.inner_frame >= 0) at = word_at(at + (word)layout->state.inner_frame);
    uint8_t frame[MAX_FRAME_BYTES];
    for (int step = 0; at && step < 2 * MAX_FRAMES && stack->depth < MAX_FRAMES; step++) {
        if (!read_changing(at, frame, sizeof frame)) return;
        at = word_in(frame, layout->frame.caller);
        if (layout->frame.owner && frame[layout->frame.owner] >= OWNED_BY_INTERPRETER) continue;
        /* From 3.14 the lowest bits say how the reference is counted. */
        word code = word_in(frame, layout->frame.code) & ~(word)7;
        struct frame place = place_of(code, position_of(frame, code));
        if (place.code) stack_add(stack, place);
    }
}

static word active_among(word state, word link) {
    for (int i = 0; i < MAX_THREADS && (state = word_at(state + link)); i++)
        if (word_at(state + layout->state.status) & STATE_IS_ACTIVE) return state;
    return 0;
}

word python_lock_holder(word state, word futex) {
    /* Every other lock of Python's is on the heap or on a stack. */
    if (!state || !choose_layout() || !python_is_in_runtime(futex, RUNTIME_BYTES)) return 0;
    word holder = layout->state.status
                      ? active_among(state, STATE_BEFORE) ?: active_among(state, STATE_AFTER)
                      : python_running_state();
    return holder == state ? 0 : holder;
}

word python_thread_identity(word state) { return word_at(state + layout->state.identity); }
