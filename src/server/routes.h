/* routes.h - from a request's path to its handler. Private to this folder. */
#pragma once

#include "server/access.h"

/* On the network thread. It checks access, and then answers the request or gives it to a worker.
 * `unavailable` is why the engine cannot serve, or NULL. */
void routes_dispatch(const service *s, const access_rules *rules, struct evhttp_request *http,
                     const char *unavailable);
