/* listener.h - the listening sockets. Private to this folder.
 *
 * It runs on the network thread, at the start. */
#pragma once

#include "base/error.h"

#include <event2/http.h>

typedef struct {
    char url[128];         /* of the first address */
    char exposed_url[128]; /* of one that is not loopback; empty if there is none */
    int port;
} listening_address;

/* Binds each of `hosts`, which are addresses or names separated by commas, to the same port, and hands the
 * sockets to `http`, which owns them. With a port of 0, the first takes a free one and the rest follow it. */
bool listener_attach(struct event_base *loop, struct evhttp *http, const char *hosts, int port,
                     listening_address *bound, error *err);
