/* retry.h - the one rule for trying a request to the hub again. Private to this folder.
 *
 * Waits double from a fifth of a second to half a minute, and are never shorter than the server asks. A
 * server that has answered before gets a quarter of an hour to come back. One that never has gets a minute,
 * since the address or the network is then likelier to be wrong. It is the caller's thread that waits. */
#pragma once

#include "hub/web.h"

/* One run of failures. Set `failures` back to 0 after any progress. */
typedef struct {
    bool has_reached_server;
    int failures;
    double first_failure; /* by clock_seconds */
} retries;

/* After a failure, whose cause is in `err`. Waits, and returns true; or false if another try is of no use. */
bool retry_after_waiting(retries *r, const web_reply *last, error *err);

/* For a refusal of access: what to do about the token, which may be NULL. It completes a sentence that starts
 * "it". */
const char *hub_token_advice(const char *token);
