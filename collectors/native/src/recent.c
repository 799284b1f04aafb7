#include "recent.h"

#include <string.h>

#include "sites.h"

static bool is_failed_poll(const struct row *row) {
    return row->count && site_kinds[row->site % SITE_NUMBERS] != SITE_FILE;
}

void recent_add(struct recent *recent, const struct row *rows, uint32_t count, uint64_t time) {
    /* A hung thread may poll for hours, and that must not push out the calls that led there. */
    uint32_t stop = count;
    while (stop && is_failed_poll(&rows[stop - 1])) stop--;
    for (uint32_t first = (uint32_t)elapsed(RECENT_ROWS, stop), part; first < stop; first += part) {
        uint32_t at = recent->count % RECENT_ROWS;
        part = (uint32_t)least(stop - first, RECENT_ROWS - at);
        memcpy(recent->rows + at, rows + first, part * sizeof *rows);
        recent->count += part;
    }
    for (const struct row *poll = rows + stop; poll < rows + count; poll++) {
        struct row *last = &recent->rows[(recent->count - 1) % RECENT_ROWS];
        if (recent->count && is_failed_poll(last)) {
            last->end = poll->end;
            last->count = (uint32_t)least((uint64_t)last->count + poll->count, INT32_MAX);
        } else {
            recent->rows[recent->count++ % RECENT_ROWS] = *poll;
        }
    }
    if (recent->count >= 2 * RECENT_ROWS) recent->count = recent->count % RECENT_ROWS + RECENT_ROWS;
    recent->time = time;
}

const struct row *recent_rows(const struct recent *recent, uint32_t *count) {
    static struct row rows[RECENT_ROWS];
    uint32_t kept = (uint32_t)least(least(*count, recent->count), RECENT_ROWS), first = 0;
    for (uint32_t i = 0; i < kept; i++)
        rows[i] = recent->rows[(recent->count - kept + i) % RECENT_ROWS];
    /* An untimed row is put at the next time that is known. */
    uint64_t time = recent->time;
    for (struct row *row = rows + kept; row-- > rows; time = row->start) {
        if (!row->end) row->end = most(time, row->start);
        if (!row->start) row->start = row->end;
    }
    while (first < kept && !rows[first].site) first++;
    *count = kept - first;
    return rows + first;
}
