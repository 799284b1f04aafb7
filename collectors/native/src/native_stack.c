#include "native_stack.h"

#include <string.h>

#include "frame_rules.h"
#include "lock.h"
#include "modules.h"
#include "notes.h"
#include "python.h"
#include "recorder.h"
#include "safe_read.h"
#include "sensors.h"

#define KNOWN_BITS 11
#define MODULE_BITS 9
/* The frames inside a call are followed too, though they are not kept. */
#define MAX_STEPS (2 * MAX_FRAMES)
#define MAX_SEARCHED_BYTES 16384
#define FRAME_ALIGNMENT 16
#define LEAST_ADDRESS 65536
#define ADDRESS_BITS 47
#define DIRECT_CALL 0xe8

enum owner { NOBODY, PROGRAM, COLLECTOR, SENSOR, BINDING, INTERPRETER };

/* What is known of one instruction. */
struct known {
    word instruction;
    struct frame_rule rule;
    struct frame frame;
    enum owner owner;
};

static struct known known[1 << KNOWN_BITS];

static uint32_t number_of(const struct module *module) {
    static struct {
        uint64_t digest;
        uint32_t number;
    } numbers[1 << MODULE_BITS];
    size_t at = spread(module->digest, MODULE_BITS);
    for (size_t left = LENGTH(numbers); numbers[at].digest != module->digest; left--) {
        if (!left) return 0;
        if (numbers[at].digest) {
            at = (at + 1) % LENGTH(numbers);
            continue;
        }
        NOTE(note, 1200);
        numbers[at].digest = module->digest, numbers[at].number = new_object_number();
        note_format(&note, "{\"code\":%u", numbers[at].number);
        note_field(&note, "module", module_path(module));
        note_field(&note, "build_id", module->build_id);
        note_submit(&note);
    }
    return numbers[at].number;
}

static enum owner owner_of(const struct module *module) {
    if (module == module_containing((word)owner_of)) return COLLECTOR;
    if (module->binding) return BINDING;
    return module == module_containing(python_code_address()) ? INTERPRETER : PROGRAM;
}

static const struct known *look_up(word instruction) {
    struct known *entry = &known[spread(instruction, KNOWN_BITS)];
    if (entry->instruction == instruction) return entry;
    *entry = (struct known){.instruction = instruction};
    word index = 0;
    lock_take();
    const struct module *module = module_containing(instruction);
    if (module) {
        index = module->frame_index;
        entry->owner = is_sensor_code(instruction) ? SENSOR : owner_of(module);
        entry->frame = (struct frame){number_of(module), (uint32_t)(instruction - module->base)};
    }
    lock_drop();
    entry->rule = frame_rule_at(index, instruction);
    return entry;
}

static void forget_unloaded(void) {
    static uint32_t changes;
    if (changes == modules_changes()) return;
    changes = modules_changes();
    forget_constant();
    for (size_t i = 0; i < LENGTH(known); i++)
        if (known[i].instruction) known[i].instruction = 0;
}

static bool read_stack(const struct walk *walk, word address, word *value) {
    if (walk->registers.is_copy && registers_read_copy(address, value)) return true;
    bool is_current = !walk->registers.is_copy || walk->stands_still;
    return is_current && read_changing(address, value, sizeof *value);
}

/* Where a linker's stub at that address jumps to, or 0. */
static word behind_stub(word stub) {
    uint8_t code[12];
    if (!read_constant(stub, code, sizeof code)) return 0;
    /* The jump may follow a landing mark and a prefix. */
    for (size_t at = 0; at + 6 <= sizeof code; at++) {
        if (code[at] != 0xff || code[at + 1] != 0x25) continue;
        int32_t distance;
        word target;
        memcpy(&distance, code + at + 2, sizeof distance);
        return read_memory(stub + at + 6 + (word)distance, &target, sizeof target) ? target : 0;
    }
    return 0;
}

/* A stack is full of old return addresses, so only a call that names the function is trusted. */
static bool follows_call_of(word address, word function_start) {
    struct {
        uint8_t before[3], code;
        int32_t distance;
    } call;
    if (address < LEAST_ADDRESS || address >> ADDRESS_BITS) return false;
    lock_take();
    bool is_code = module_containing(address);
    lock_drop();
    if (!is_code || !read_constant(address - sizeof call, &call, sizeof call)) return false;
    word target = address + (word)call.distance;
    return call.code == DIRECT_CALL &&
           (target == function_start || behind_stub(target) == function_start);
}

/* The kernel does not tell a sleeping thread's frame pointer. It points below a return address. */
static word find_frame_pointer(const struct walk *walk, word function_start) {
    word at = walk->registers.stack, stop = at + MAX_SEARCHED_BYTES, value;
    for (at += at % FRAME_ALIGNMENT; at < stop; at += FRAME_ALIGNMENT) {
        if (!read_stack(walk, at + sizeof at, &value)) return 0;
        if (follows_call_of(value, function_start)) return at;
    }
    return 0;
}

static bool step_out(struct walk *walk, struct frame_rule rule) {
    struct registers *r = &walk->registers;
    if (rule.address == NO_CALLER) return false;
    if (rule.address != FROM_STACK_POINTER && !r->frame)
        r->frame = find_frame_pointer(walk, rule.function);
    word base = rule.address == FROM_STACK_POINTER ? r->stack : r->frame;
    word address = base + (word)rule.address_offset;
    if (rule.address == STORED_AT_FRAME_POINTER && !read_stack(walk, address, &address))
        return false;
    if (address <= r->stack || !read_stack(walk, address - sizeof(word), &r->instruction))
        return false;
    word saved_at = rule.frame_pointer == POINTER_IN_FRAME
                        ? address + (word)rule.frame_pointer_offset
                        : r->frame;
    /* Near its end, a function may have taken the pointer back already. */
    bool is_saved = rule.frame_pointer != POINTER_UNCHANGED && saved_at >= r->stack;
    if (is_saved && !read_stack(walk, saved_at, &r->frame)) r->frame = 0;
    r->stack = address;
    r->instruction--; /* from the return address into the call */
    return true;
}

bool native_stack_read(struct walk walk, struct stack *stack) {
    bool is_in_call = false;
    forget_unloaded();
    stack->depth = 0;
    for (int step = 0; step < MAX_STEPS; step++) {
        struct known here = *look_up(walk.registers.instruction);
        if (here.owner == NOBODY || (here.owner == INTERPRETER && walk.stops_at_python)) break;
        if (here.owner == COLLECTOR)
            is_in_call = true, stack->depth = 0;
        else if (here.frame.code && here.owner != SENSOR &&
                 (here.owner != BINDING || stack->depth || !is_in_call))
            stack_add(stack, here.frame);
        if (!step_out(&walk, here.rule)) break;
    }
    return is_in_call;
}
