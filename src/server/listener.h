/* listener.h - the listening socket. Private to this folder. */
#pragma once

#include "base/error.h"

#include <event2/http.h>

typedef struct {
    char url[128];
    bool loopback;
} listening_address;

/* Binds `host`, which may be a name, and hands the socket to `http`. */
bool listener_attach(struct event_base *loop, struct evhttp *http, const char *host, int port,
                     listening_address *bound, error *err);
