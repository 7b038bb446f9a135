/* body_limit.h - refusing a body that is too large: at once, and in JSON. Private to this folder. */
#pragma once

#include <event2/http.h>

void body_limit_enforce(struct evhttp *http);

/* Closes the refused connections that are still open. Call it before the loop is freed. */
void body_limit_stop(struct event_base *loop);
