/* Calls that never return, because an exception, a cancellation or a jump leaves them.
 *
 * Some of these signs can mislead: a jump may land inside the same call, and a user-level thread
 * may come back to it. So a wrapper must come to no harm if it goes on after being given up. */
#pragma once

#include "common.h"

/* Has the unwinder tell us when it passes the function that says this. It costs a call nothing, and
 * unlike a cleanup handler it needs no libgcc. 0x1b is a 32-bit relative address. */
#define WATCH_UNWINDING() __asm__ volatile(".cfi_personality 0x1b, on_unwinding")

/* Whether the call in progress is over, judging by where on the stack a new one is. If so, it has
 * been closed. */
bool call_was_left(word stack);
