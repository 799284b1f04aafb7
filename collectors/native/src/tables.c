#include "tables.h"

#include <string.h>

#include "queue.h"
#include "recent.h"

#define REQUEST_BITS 15

enum {
#define X(name) CALL_##name,
    CALL_COLUMNS(X)
#undef X
        CALL_WIDTH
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
    {"workers", "\"time\"" X(batches) X(fetch_ns) X(cpu_ns) X(reads) X(read_bytes) X(runqueue_ns)},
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

static size_t most_bytes(struct table_header header) {
    return sizeof header + header.columns * MAX_COLUMN_BYTES(header.rows);
}

static uint32_t as_lost_rows(uint64_t rows) { return (uint32_t)least(rows, UINT32_MAX); }

/* Handles are wide but few, since MPI reuses them, so each gets a small number. */
static uint32_t request_number(uint32_t handle) {
    static struct {
        uint32_t handle, number;
    } slots[1 << REQUEST_BITS];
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

#define PUT(expression)                                                                            \
    for (uint32_t i = 0; i < count; i++) column[i] = (expression);                                 \
    out = put_column(out, count)

/* Returns the payload's size. */
static size_t put_calls(uint8_t *payload, struct table_header header, const struct row *rows) {
    uint32_t count = header.rows;
    uint8_t *out = (uint8_t *)memcpy(payload, &header, sizeof header) + sizeof header;
    PUT(rows[i].site);
    PUT(i ? elapsed(rows[i - 1].end, rows[i].start) : 0);
    PUT(elapsed(rows[i].start, rows[i].end));
    PUT(rows[i].bytes);
    PUT(rows[i].object);
    PUT(rows[i].peer);
    PUT(rows[i].tag);
    PUT(rows[i].request ? request_number(rows[i].request) : 0);
    PUT(rows[i].count);
    return (size_t)(out - payload);
}

static struct table_header calls_header(const struct thread *t, const struct row *rows,
                                        uint32_t count, uint64_t lost) {
    return (struct table_header){TABLE_CALLS, CALL_WIDTH,         t->number,
                                 count,       as_lost_rows(lost), rows->start};
}

bool table_add_calls(struct thread *t, const struct row *rows, uint32_t count,
                     enum account account) {
    struct table_header header = calls_header(t, rows, count, t->lost_rows);
    uint8_t *payload = queue_reserve(most_bytes(header), account);
    if (!payload) return false;
    queue_commit(put_calls(payload, header, rows), CHUNK_TABLE, account);
    t->lost_rows = 0;
    return true;
}

size_t table_pack_calls(const struct thread *t, const struct row *rows, uint32_t count,
                        uint8_t *chunk, size_t room) {
    static struct {
        struct chunk_header header;
        uint8_t
            payload[sizeof(struct table_header) + CALL_WIDTH * MAX_COLUMN_BYTES(RECENT_ROWS) + 8];
    } packed;
    struct table_header header = calls_header(t, rows, count, elapsed(count, t->lost_rows));
    size_t size = chunk_seal(&packed.header, put_calls(packed.payload, header, rows), CHUNK_TABLE);
    if (size > room) return 0;
    memcpy(chunk, &packed, size);
    return size;
}

void table_add_samples(struct thread *t, uint32_t head, enum account account) {
    struct sampler *sampler = &t->sampler;
    uint32_t count = head - sampler->tail;
    if (count > SAMPLE_ROWS) release(sampler->tail, head);
    if (!count || count > SAMPLE_ROWS) return;
#define SAMPLE(i) sampler->ring[(sampler->tail + (i)) % SAMPLE_ROWS]
    struct table_header header = {TABLE_SAMPLES,
                                  (uint16_t)(SAMPLE_COUNTERS + counter_count),
                                  t->number,
                                  count,
                                  as_lost_rows(sampler->lost_rows),
                                  *SAMPLE(0)};
    uint8_t *payload = queue_reserve(most_bytes(header), account);
    sampler->lost_rows = payload ? 0 : sampler->lost_rows + count;
    if (payload) {
        uint8_t *out = (uint8_t *)memcpy(payload, &header, sizeof header) + sizeof header;
        PUT(i ? elapsed(*SAMPLE(i - 1), *SAMPLE(i)) : 0);
        for (int field = 1; field < header.columns; field++) {
            PUT(SAMPLE(i)[field]);
        }
        queue_commit((size_t)(out - payload), CHUNK_TABLE, account);
    }
    release(sampler->tail, head);
}

bool table_add(const struct rows *rows, enum account account) {
    const uint64_t *values = rows->values;
    uint32_t count = rows->count, width = rows->width;
    struct table_header header = {rows->table, rows->width, rows->thread,
                                  count,       0,           rows->origin ? rows->origin : *values};
    uint8_t *payload = queue_reserve(most_bytes(header), account);
    if (!payload) return false;
    uint8_t *out = (uint8_t *)memcpy(payload, &header, sizeof header) + sizeof header;
    if (!rows->origin) {
        PUT(i ? elapsed(values[(i - 1) * width], values[i * width]) : 0);
    }
    for (size_t field = !rows->origin; field < width; field++) {
        PUT(values[i * width + field]);
    }
    queue_commit((size_t)(out - payload), CHUNK_TABLE, account);
    return true;
}

void table_add_python_rows(const char *name, const uint64_t *values, size_t count,
                           enum account account) {
    for (size_t table = 0; table < LENGTH(python_tables); table++) {
        if (strcmp(name, python_tables[table].name)) continue;
        struct rows rows = {(uint16_t)(FIRST_PYTHON_TABLE + table), 0, values, 1, 0, 0};
        for (const char *c = python_tables[table].columns; *c; c++) rows.width += *c == ',';
        for (size_t left = count / rows.width; left; left -= rows.count) {
            rows.count = (uint32_t)least(left, RING_ROWS);
            table_add(&rows, account);
            rows.values += rows.count * rows.width;
        }
    }
}

void tables_describe_python(struct note *note) {
    for (size_t i = 0; i < LENGTH(python_tables); i++)
        note_format(note, ",{\"name\":\"%s\",\"columns\":[%s]}", python_tables[i].name,
                    python_tables[i].columns);
}
