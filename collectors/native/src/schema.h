/* Lists every table's name and columns, in the order of `enum table`. */
#pragma once

#include "notes.h"

/* Adds the list to the recording's first note. */
void schema_describe(struct note *note);
