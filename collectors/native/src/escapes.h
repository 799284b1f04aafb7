/* Calls that never return, because an exception, a cancellation or a jump leaves them.
 *
 * The collector abandons such a call. It can be wrong: a jump may land inside the same call, and a
 * user-level thread may come back to it. So a wrapper must still be safe if its call then returns.
 */
#pragma once

#include "hook_table.h"

/* Has the unwinder tell us when it passes the function that says this. It costs a call nothing, and
 * unlike a cleanup handler it needs no libgcc. 0x1b is a 32-bit relative address. */
#define WATCH_UNWINDING() __asm__ volatile(".cfi_personality 0x1b, on_unwinding")

/* Whether the call in progress is over, judging by where on the stack a new one is. If so, it has
 * been closed. */
bool call_was_left(word stack);

/* For longjmp and the functions like it. */
extern struct hook jump_hooks[];
