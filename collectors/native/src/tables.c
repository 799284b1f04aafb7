#include "tables.h"

#include <string.h>

#include "budget.h"
#include "host.h"
#include "queue.h"
#include "threads.h"

#define CALL_COLUMNS(X)                                                                            \
    X(site) X(gap) X(duration) X(bytes) X(object) X(peer) X(tag) X(request) X(count)
#define REQUEST_BITS 15

enum {
#define X(name) CALL_##name,
    CALL_COLUMNS(X)
#undef X
        CALL_WIDTH
};

struct table_header {
    uint16_t table, columns;
    uint32_t thread, rows, lost_rows;
    uint64_t origin;
};

struct column_header {
    uint8_t width, outlier_width;
    uint16_t outliers;
} __attribute__((packed));

#define MAX_COLUMN_BYTES(rows) (sizeof(struct column_header) + 8 * ((rows) + 1))

#define X(name) ",\"" #name "\""
static const struct {
    const char *name, *columns;
} python_tables[] = {
    {"pauses", "\"time\"" X(duration_ns) X(generation)},
    {"workers", "\"time\"" X(batches) X(fetch_ns) X(cpu_ns) X(reads) X(read_bytes)},
    {"device", "\"time\"" X(delay_ns)},
    {"gpu", "\"time\"" X(clock_mhz) X(temperature_c) X(throttle_reasons) X(allocator_retries)},
};

static uint64_t column[RING_ROWS];

static uint8_t width_of(uint64_t value) {
    return value >> 32 ? 8 : value >> 16 ? 4 : value >> 8 ? 2 : 1;
}

#define PACK(type)                                                                                 \
    for (size_t i = 0; i < rows; i++) {                                                            \
        type value = (type)values[i];                                                              \
        memcpy(out + i * sizeof value, &value, sizeof value);                                      \
    }

static uint8_t *pack(uint8_t *restrict out, const uint64_t *restrict values, size_t rows,
                     int width) {
    switch (width) {
    case 1: PACK(uint8_t) break;
    case 2: PACK(uint16_t) break;
    case 4: PACK(uint32_t) break;
    default: PACK(uint64_t)
    }
    return out + rows * (size_t)width;
}

/* Stores `column` in the narrowest width that pays, with the values that overflow it set apart. */
static uint8_t *put_column(uint8_t *out, size_t rows) {
    uint64_t any = 0, all = UINT64_MAX;
    for (size_t i = 0; i < rows; i++) any |= column[i], all &= column[i];
    struct column_header header = {0, width_of(any), 0};
    uint8_t *data = out + sizeof header;
    if (any == all) {
        data = pack(data, column, 1, header.outlier_width);
    } else {
        size_t cost = rows * (header.width = header.outlier_width);
        for (uint8_t width = header.width / 2; width; width /= 2) {
            size_t outliers = 0;
            uint64_t fits = (1ul << 8 * width) - 1;
            /* Subtraction in place of comparison, which SSE2 lacks for 64 bits. */
            for (size_t i = 0; i < rows; i++)
                outliers += (fits - column[i]) >> 63 | column[i] >> 63;
            size_t narrower = rows * width + outliers * (2 + header.outlier_width);
            if (narrower >= cost) break;
            cost = narrower, header.width = width, header.outliers = (uint16_t)outliers;
        }
        data = pack(data, column, rows, header.width);
    }
    if (header.outliers) {
        size_t count = 0;
        static uint16_t places[RING_ROWS + 1];
        for (size_t i = 0; i < rows; i++) {
            places[count] = (uint16_t)i;
            count += column[i] >> 8 * header.width != 0;
        }
        for (size_t i = 0; i < count; i++) column[i] = column[places[i]];
        memcpy(data, places, 2 * count);
        data = pack(data + 2 * count, column, count, header.outlier_width);
    }
    memcpy(out, &header, sizeof header);
    return data;
}

static uint8_t *open_table(struct table_header header, uint64_t *lost) {
    size_t size = sizeof header + header.columns * MAX_COLUMN_BYTES(header.rows);
    uint8_t *payload = queue_reserve(size, CHUNK_TABLE);
    if (!payload) {
        *lost += header.rows;
        return NULL;
    }
    header.lost_rows = *lost > UINT32_MAX ? UINT32_MAX : (uint32_t)*lost;
    *lost = 0;
    return memcpy(payload, &header, sizeof header);
}

/* Handles are wide but few, since MPI reuses them, so each gets a small number. */
static uint32_t request_number(uint32_t handle) {
    static struct { uint32_t handle, number; } slots[1 << REQUEST_BITS];
    static uint32_t count;
    size_t at = spread(handle, REQUEST_BITS);
    for (; slots[at].handle; at = (at + 1) % LENGTH(slots))
        if (slots[at].handle == handle) return slots[at].number;
    if (++count % (LENGTH(slots) * 3 / 4) == 0) {
        memset(slots, 0, sizeof slots);
        at = spread(handle, REQUEST_BITS);
    }
    slots[at].handle = handle;
    return slots[at].number = count;
}

INLINE uint64_t elapsed(uint64_t from, uint64_t to) { return to > from ? to - from : 0; }

static void add_calls(struct thread *t, const struct row *rows, uint32_t count) {
    struct table_header header = {TABLE_CALLS, CALL_WIDTH, t->number, count, 0, rows->start};
    uint8_t *payload = open_table(header, &t->lost_rows);
    budget_count_rows(count, payload);
    if (!payload) return;
    uint8_t *out = payload + sizeof header;
#define PUT(expression)                                                                            \
    for (uint32_t i = 0; i < count; i++) column[i] = (expression);                                 \
    out = put_column(out, count)
    PUT(rows[i].site);
    PUT(i ? elapsed(rows[i - 1].end, rows[i].start) : 0);
    PUT(elapsed(rows[i].start, rows[i].end));
    PUT(rows[i].bytes);
    PUT(rows[i].object);
    PUT(rows[i].peer);
    PUT(rows[i].tag);
    PUT(rows[i].request ? request_number(rows[i].request) : 0);
    PUT(rows[i].count);
    queue_commit((size_t)(out - payload), CHUNK_TABLE);
}

/* A call that went on after it was given up overlaps the calls that were recorded meanwhile. */
static void put_in_order(struct row *rows, uint32_t count, uint64_t free_from) {
    for (struct row *row = rows; row < rows + count; free_from = row++->end) {
        if (row->start < free_from) row->start = free_from;
        if (row->end < row->start) row->end = row->start;
    }
}

void table_add_calls(struct thread *t) {
    uint32_t head = acquire(t->head);
    /* A jump out of a signal handler can leave a ring overfull, or its head set back. */
    if (head - t->tail > RING_ROWS) {
        uint32_t excess = (int32_t)(head - t->tail) > 0 ? head - t->tail - RING_ROWS : 0;
        t->lost_rows += excess;
        budget_count_rows(excess, false);
        release(t->tail, excess ? head - RING_ROWS : head);
    }
    while (t->tail != head) {
        uint32_t first = t->tail % RING_ROWS, count = head - t->tail;
        if (count > RING_ROWS - first) count = RING_ROWS - first;
        if (peek(t->was_interrupted)) put_in_order(t->ring + first, count, t->packed_until);
        add_calls(t, t->ring + first, count);
        t->packed_until = t->ring[first + count - 1].end;
        release(t->tail, t->tail + count);
    }
}

void table_add_samples(struct thread *t) {
    struct sampler *sampler = &t->sampler;
    uint32_t head = acquire(sampler->head), count = head - sampler->tail;
    if (count > SAMPLE_ROWS) release(sampler->tail, head);
    if (!count || count > SAMPLE_ROWS) return;
#define SAMPLE(i) sampler->ring[(sampler->tail + (i)) % SAMPLE_ROWS]
    struct table_header header = {
        TABLE_SAMPLES, (uint16_t)(SAMPLE_COUNTERS + counter_count), t->number, count, 0,
        *SAMPLE(0)};
    uint8_t *payload = open_table(header, &sampler->lost_rows);
    if (payload) {
        uint8_t *out = payload + sizeof header;
        PUT(i ? elapsed(*SAMPLE(i - 1), *SAMPLE(i)) : 0);
        for (int field = 1; field < header.columns; field++) {
            PUT(SAMPLE(i)[field]);
        }
        queue_commit((size_t)(out - payload), CHUNK_TABLE);
    }
    release(sampler->tail, head);
}

static void add_rows(uint16_t table, const uint64_t *values, uint16_t width, uint32_t count) {
    struct table_header header = {table, width, 0, count, 0, values[0]};
    uint8_t *payload = open_table(header, &(uint64_t){0});
    if (!payload) return;
    uint8_t *out = payload + sizeof header;
    PUT(i ? elapsed(values[(i - 1) * width], values[i * width]) : 0);
    for (size_t field = 1; field < width; field++) {
        PUT(values[i * width + field]);
    }
    queue_commit((size_t)(out - payload), CHUNK_TABLE);
}

void table_add_row(enum table table, const uint64_t *values, size_t count) {
    add_rows(table, values, (uint16_t)count, 1);
}

void table_add_python_rows(const char *name, const uint64_t *values, size_t count) {
    for (size_t table = 0; table < LENGTH(python_tables); table++) {
        if (strcmp(name, python_tables[table].name)) continue;
        uint16_t width = 1;
        for (const char *c = python_tables[table].columns; *c; c++) width += *c == ',';
        for (size_t left = count / width, rows; left; left -= rows, values += rows * width) {
            rows = left < RING_ROWS ? left : RING_ROWS;
            add_rows((uint16_t)(FIRST_PYTHON_TABLE + table), values, width, (uint32_t)rows);
        }
    }
}

bool table_discard(const uint8_t *payload) {
    struct table_header header;
    memcpy(&header, payload, sizeof header);
    if (header.table == TABLE_CLOCK) return false;
    struct thread *t = threads_find(header.thread);
    uint64_t lost = (uint64_t)header.rows + header.lost_rows;
    if (header.table == TABLE_CALLS) budget_drop_kept_rows(header.rows);
    if (header.table == TABLE_CALLS && t) t->lost_rows += lost;
    if (header.table == TABLE_SAMPLES && t) t->sampler.lost_rows += lost;
    return true;
}

void tables_describe(struct note *note) {
    note_format(note, ",\"tables\":[{\"name\":\"calls\",\"columns\":[%s]}", &(CALL_COLUMNS(X))[1]);
    note_format(note, ",{\"name\":\"samples\",\"columns\":[%s", &(SAMPLE_COLUMNS(X))[1]);
    for (int i = 0; i < counter_count; i++) note_format(note, ",\"%s\"", counter_names[i]);
    note_format(note,
                "]},{\"name\":\"clock\",\"columns\":[\"time\",\"monotonic_ns\",\"realtime_ns\"]}");
    note_format(note, ",{\"name\":\"host\",\"columns\":[%s]}", &(HOST_COLUMNS(X))[1]);
    for (size_t i = 0; i < LENGTH(python_tables); i++)
        note_format(note, ",{\"name\":\"%s\",\"columns\":[%s]}", python_tables[i].name,
                    python_tables[i].columns);
    note_format(note, "],\"deep_counters\":%d", counter_count - cheap_counter_count);
}
