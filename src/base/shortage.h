/* shortage.h - whether memory has run out on this thread.
 *
 * Text and JSON are built in many small steps that do nothing when it does. They note it here, and whoever is
 * about to act on the result checks once, so that an incomplete prompt or reply never passes for a whole one.
 * Each thread has a flag of its own. */
#pragma once

#include "base/error.h"

void shortage_note(void);

/* Clears the flag. Call it as a piece of work begins, such as a request. */
void shortage_forget(void);

/* False if memory has run out since the flag was cleared. `err` may be NULL. */
bool no_shortage(error *err);

/* Notes it, sets the message and is false. */
#define out_of_memory(err) (shortage_note(), fail(err, "not enough memory"))
