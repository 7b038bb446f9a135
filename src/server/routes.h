/* routes.h - from a request's path to its handler. Private to this folder. */
#pragma once

#include "server/access.h"

/* `unavailable` is why the engine cannot serve, or NULL. */
void routes_dispatch(const service *s, const access_rules *rules, struct evhttp_request *http,
                     const char *unavailable);
