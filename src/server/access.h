/* access.h - who may use the server. Private to this folder.
 *
 * Without a key, anything that can reach the port may; but a web page in the user's browser can reach it
 * too. Such a page gives itself away by its Origin or, if it has rebound its own name to this address,
 * by its Host.
 *
 * The rules own the clients and the key file's text, and borrow the options. They are loaded and checked on
 * the network thread. Clients do not move once loaded, so a worker may keep a pointer to its own. */
#pragma once

#include "server/service.h"

typedef struct {
    const server_options *options;
    buffer key_file; /* its text, which keys point into */
    buffer clients;  /* a `client` for each key; with no key, one for everybody */
    bool has_keys;
} access_rules;

/* Fails if keys are asked for and none is given. Free the rules after a failure too. */
bool access_load(access_rules *a, const server_options *options, error *err);
void access_free(access_rules *a);

/* If either of these is false, it has prepared the refusal. The first checks the Host and the Origin, and
 * adds the CORS headers that are due. The second finds the client whose key the request has. */
bool access_admits_source(const access_rules *a, struct evhttp_request *http);
bool access_admits_key(const access_rules *a, struct evhttp_request *http, client **asker);
