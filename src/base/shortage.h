/* shortage.h - whether memory has run out on this thread.
 *
 * Text and JSON are built in many small steps that do nothing when it does. They note it here, and whoever is
 * about to act on the result checks once, so that an incomplete prompt or reply never passes for a whole one.
 */
#pragma once

#include "base/error.h"

void shortage_note(void);

/* As a piece of work begins. */
void shortage_forget(void);

/* False if memory has run out since then. `err` may be NULL. */
bool no_shortage(error *err);

/* Notes it, sets the message and is false. */
#define out_of_memory(err) (shortage_note(), fail(err, "not enough memory"))
