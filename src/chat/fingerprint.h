/* fingerprint.h - a digest of what a message says, whichever way a client has written it down.
 *
 * Stored records of replies are named by these values, so changing one loses those records. These are pure
 * functions, which any thread may call. Each ignores more than the one before it. */
#pragma once

#include "base/digest.h"
#include "chat/conversation.h"

/* Ignores the order of keys and the spelling of numbers. */
digest fingerprint_json(digest before, json_object *value);

/* Of a message's content and calls. Also ignores the ids of calls, the reasoning, and white space around
 * the content. */
digest fingerprint_turn(const message *m);

/* Also ignores arguments that say what would hold without them: the "default" of their schema or, where it
 * has none, null or false. Clients fill those in. */
digest fingerprint_meaning(const message *m, const toolbox *tools);

/* Ignores all arguments, which leaves the content and the names of the calls. */
digest fingerprint_outline(const message *m);
