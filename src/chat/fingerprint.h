/* fingerprint.h - what a message says, whichever way a client has written it down.
 *
 * Stored records of replies are named by these values. */
#pragma once

#include "base/digest.h"
#include "chat/conversation.h"

/* The order of keys and the spelling of numbers do not count. */
digest fingerprint_json(digest before, json_object *value);

/* Nor do the ids of calls, the reasoning, and white space around the content. */
digest fingerprint_turn(const message *m);

/* Nor do arguments that say what would hold without them: the "default" of their schema or, where it has
 * none, null or false. Clients fill those in. */
digest fingerprint_meaning(const message *m, const toolbox *tools);

/* Nor do any arguments. */
digest fingerprint_outline(const message *m);
