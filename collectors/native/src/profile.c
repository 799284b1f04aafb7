#include "profile.h"

#include <string.h>

#include "queue.h"
#include "tables.h"

#define NODE_BITS 13
#define WIDTH 4
#define MAX_SAMPLES 64
/* Fewer rows are not worth a chunk's header, unless they have waited long. */
#define ENOUGH_SAMPLES 16
#define PATIENCE_US 30000000

static struct node {
    uint32_t number, caller;
    struct frame frame;
} nodes[1 << NODE_BITS];
static uint32_t last_number, node_count, new_count, sample_count;
static uint64_t new_frames[RING_ROWS][WIDTH], samples[MAX_SAMPLES][WIDTH];

/* Frames that come again get new numbers. */
static void forget_nodes(void) {
    memset(nodes, 0, sizeof nodes);
    node_count = 0;
}

static uint32_t number_of(uint32_t caller, struct frame frame) {
    size_t at = spread(mix(caller, (uint64_t)frame.code << 32 | frame.place), NODE_BITS);
    for (; nodes[at].number; at = (at + 1) % LENGTH(nodes)) {
        const struct node *node = &nodes[at];
        bool is_equal = node->frame.code == frame.code && node->frame.place == frame.place;
        if (is_equal && node->caller == caller) return node->number;
    }
    nodes[at] = (struct node){++last_number, caller, frame};
    node_count++;
    uint64_t *row = new_frames[new_count++];
    row[0] = last_number, row[1] = caller, row[2] = frame.code, row[3] = frame.place;
    return last_number;
}

void profile_add(uint64_t time, const struct stack *stack, enum doing doing, uint32_t holder) {
    if (sample_count == MAX_SAMPLES || new_count + MAX_FRAMES > RING_ROWS) profile_flush(true);
    if (node_count > LENGTH(nodes) * 3 / 4) forget_nodes();
    uint32_t number = 0;
    for (uint32_t i = stack->depth; i--;) number = number_of(number, stack->frames[i]);
    uint64_t *row = samples[sample_count++];
    row[0] = time, row[1] = number, row[2] = doing, row[3] = holder;
}

void profile_flush(bool anyway) {
    if (!sample_count) return;
    bool has_waited = elapsed(samples[0][0], now()) > ticks_of_us(PATIENCE_US);
    if (!anyway && sample_count < ENOUGH_SAMPLES && !has_waited) return;
    struct rows frames = {TABLE_FRAMES, 0, *new_frames, WIDTH, new_count, samples[0][0]};
    struct rows rows = {TABLE_PROFILE, 0, *samples, WIDTH, sample_count, 0};
    queue_lock();
    if (new_count && !table_add(&frames, ACCOUNT_EVIDENCE))
        forget_nodes();
    else
        table_add(&rows, ACCOUNT_EVIDENCE);
    queue_unlock();
    new_count = sample_count = 0;
}
