/* fingerprint.h - what a message says, whichever way a client has written it down. */
#pragma once

#include "base/digest.h"
#include "chat/json.h"

/* The order of keys and the spelling of numbers do not count. */
digest fingerprint_json(digest before, json_object *value);

/* `calls` is as in a message, and its ids do not count. Nor does white space around the content. */
digest fingerprint_turn(span content, json_object *calls);
