/* The formats are those of DWARF's call frame information and of the Linux Standard Base. */
#include "frame_rules.h"

#include "safe_read.h"

enum { FRAME_POINTER = 6, STACK_POINTER = 7, RETURN_ADDRESS = 16 };
enum { OP_DEREFERENCE = 0x06, OP_FRAME_POINTER_PLUS = 0x70 + FRAME_POINTER };
/* Version 1, with pairs of 32-bit offsets from the index. Every linker writes this. */
#define USUAL_INDEX 0x3b031b01u
#define RELATIVE_32 0x1b
#define MAX_REMEMBERED 8
#define MAX_ENTRY_BYTES 65536

struct cursor {
    word at, end;
    bool failed;
};

static uint64_t take(struct cursor *cursor, size_t size) {
    uint64_t value = 0;
    cursor->failed |= !read_constant(cursor->at, &value, size);
    cursor->at += size;
    return value;
}

static int64_t take_variable(struct cursor *cursor, bool is_signed) {
    uint64_t value = 0, byte;
    int shift = 0;
    do {
        byte = take(cursor, 1);
        value |= (byte & 0x7f) << shift;
        shift += 7;
    } while (byte & 0x80 && shift < 63);
    if (is_signed && byte & 0x40) value |= UINT64_MAX << shift;
    return (int64_t)value;
}

static uint64_t take_unsigned(struct cursor *cursor) {
    return (uint64_t)take_variable(cursor, false);
}

static uint64_t take_signed(struct cursor *cursor) { return (uint64_t)take_variable(cursor, true); }

static word take_offset(struct cursor *cursor) { return (word)(int32_t)take(cursor, 4); }

static struct cursor open_entry(word address) {
    struct cursor cursor = {address, 0, false};
    uint64_t length = take(&cursor, 4);
    cursor.end = cursor.at + length;
    cursor.failed |= length > MAX_ENTRY_BYTES;
    return cursor;
}

/* The entry of the last function that begins at or before the instruction, or 0. */
static word search(word index, word instruction) {
    struct cursor cursor = {index, 0, false};
    if (take(&cursor, 4) != USUAL_INDEX) return 0;
    take(&cursor, 4);
    uint64_t low = 0, high = take(&cursor, 4);
    word pairs = cursor.at, found = 0;
    while (low < high && !cursor.failed) {
        uint64_t middle = (low + high) / 2;
        cursor.at = pairs + 8 * middle;
        if (index + take_offset(&cursor) <= instruction)
            found = index + take_offset(&cursor), low = middle + 1;
        else
            high = middle;
    }
    return cursor.failed ? 0 : found;
}

struct machine {
    struct frame_rule rule, remembered[MAX_REMEMBERED];
    size_t depth;
    uint64_t code_factor, data_factor;
    word position;
    bool is_outermost;
};

static void set_base(struct frame_rule *rule, uint64_t number) {
    rule->address = number == STACK_POINTER   ? FROM_STACK_POINTER
                    : number == FRAME_POINTER ? FROM_FRAME_POINTER
                                              : NO_CALLER;
}

static void set_saved(struct machine *machine, uint64_t number, uint64_t factored) {
    if (number != FRAME_POINTER) return;
    machine->rule.frame_pointer = POINTER_IN_FRAME;
    machine->rule.frame_pointer_offset = (int32_t)(factored * machine->data_factor);
}

static void set_unchanged(struct machine *machine, uint64_t number) {
    if (number == FRAME_POINTER) machine->rule.frame_pointer = POINTER_UNCHANGED;
}

/* Compilers write one expression for a frame's address. The only other is that of a linker's stubs,
 * which have nothing on the stack but the return address. */
static void set_address_expression(struct cursor *cursor, struct frame_rule *rule) {
    uint64_t length = take_unsigned(cursor);
    word end = cursor->at + length;
    if (take(cursor, 1) == OP_FRAME_POINTER_PLUS) {
        rule->address_offset = (int32_t)take_signed(cursor);
        rule->address = take(cursor, 1) == OP_DEREFERENCE ? STORED_AT_FRAME_POINTER : NO_CALLER;
    } else {
        rule->address = FROM_STACK_POINTER, rule->address_offset = sizeof(word);
    }
    cursor->at = end;
}

static void run_instruction(struct machine *machine, struct cursor *cursor) {
    struct frame_rule *rule = &machine->rule;
    uint64_t code = take(cursor, 1), number = code & 0x3f;
    switch (code >= 0x40 ? code & 0xc0 : code) {
    case 0x40: machine->position += number * machine->code_factor; break;
    case 0x80: set_saved(machine, number, take_unsigned(cursor)); break;
    case 0xc0: set_unchanged(machine, number); break;
    case 0x00: break;
    case 0x02: /* advance_loc1, 2 and 4 */
    case 0x03:
    case 0x04: machine->position += take(cursor, 1u << (code - 2)) * machine->code_factor; break;
    case 0x05: /* offset_extended, and its signed form */
    case 0x11:
        number = take_unsigned(cursor);
        set_saved(machine, number, (uint64_t)take_variable(cursor, code == 0x11));
        break;
    case 0x06: /* restore_extended and same_value */
    case 0x08: set_unchanged(machine, take_unsigned(cursor)); break;
    case 0x07: /* undefined */
        machine->is_outermost |= take_unsigned(cursor) == RETURN_ADDRESS;
        break;
    case 0x09: /* register */
        machine->is_outermost |= take_unsigned(cursor) == RETURN_ADDRESS;
        take_unsigned(cursor);
        break;
    case 0x0a: machine->remembered[machine->depth++ % MAX_REMEMBERED] = *rule; break;
    case 0x0b: *rule = machine->remembered[--machine->depth % MAX_REMEMBERED]; break;
    case 0x0c: /* def_cfa */
        set_base(rule, take_unsigned(cursor));
        rule->address_offset = (int32_t)take_unsigned(cursor);
        break;
    case 0x0d: set_base(rule, take_unsigned(cursor)); break;
    case 0x0e: rule->address_offset = (int32_t)take_unsigned(cursor); break;
    case 0x0f: set_address_expression(cursor, rule); break;
    case 0x10: /* expression */
        number = take_unsigned(cursor);
        if (number == FRAME_POINTER) rule->frame_pointer = POINTER_AT_ITSELF;
        machine->is_outermost |= number == RETURN_ADDRESS;
        number = take_unsigned(cursor);
        cursor->at += number;
        break;
    case 0x2e: take_unsigned(cursor); break; /* GNU_args_size */
    default: cursor->failed = true;
    }
}

static bool run_until(struct machine *machine, struct cursor *cursor, word instruction) {
    while (!cursor->failed && cursor->at < cursor->end && machine->position <= instruction)
        run_instruction(machine, cursor);
    return !cursor->failed;
}

/* Runs what many functions' entries have in common. */
static bool start_machine(struct machine *machine, word address) {
    struct cursor cursor = open_entry(address);
    take(&cursor, 5);
    if (take(&cursor, 1) != 'z') return false;
    /* The last letter is R, but for signal frames. Its byte says how addresses are stored. */
    uint64_t last = 0;
    for (uint64_t letter; (letter = take(&cursor, 1)) && cursor.at < cursor.end;) last = letter;
    machine->code_factor = take_unsigned(&cursor);
    machine->data_factor = take_signed(&cursor);
    take_unsigned(&cursor);
    uint64_t extras = take_unsigned(&cursor);
    cursor.at += extras - 1;
    return last == 'R' && take(&cursor, 1) == RELATIVE_32 && run_until(machine, &cursor, 0);
}

#ifdef __x86_64__
#define HAS_RULES true
#else
#define HAS_RULES false
#endif

struct frame_rule frame_rule_at(word index, word instruction) {
    const struct frame_rule none = {.address = NO_CALLER};
    struct machine machine = {0};
    word entry = HAS_RULES && index ? search(index, instruction) : 0;
    if (!entry) return none;
    struct cursor cursor = open_entry(entry);
    word here = cursor.at;
    if (!start_machine(&machine, here - take(&cursor, 4))) return none;
    here = cursor.at;
    word start = machine.position = here + take_offset(&cursor);
    if (instruction - start >= take(&cursor, 4)) return none;
    uint64_t extras = take_unsigned(&cursor);
    cursor.at += extras;
    if (!run_until(&machine, &cursor, instruction) || machine.is_outermost) return none;
    machine.rule.function = start;
    return machine.rule;
}
