/* body_limit.h - refusing a body that is too large: at once, and in JSON. Private to this folder.
 *
 * It runs on the network thread, and owns each refused connection until that has closed. */
#pragma once

#include <event2/http.h>

#define MAX_BODY_MIB 16 /* a million tokens of code are about 4 MiB */

/* Call it before the first connection. */
void body_limit_enforce(struct evhttp *http);

/* Closes the refused connections that are still open. Call it before the loop is freed. */
void body_limit_stop(struct event_base *loop);
