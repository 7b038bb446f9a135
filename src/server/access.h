/* access.h - who may use the server. Private to this folder.
 *
 * Without a key, anything that can reach the port may; but a web page in the user's browser can reach it too.
 * Such a page gives itself away by its Origin or, if it has rebound its own name to this address, by its
 * Host.
 *
 * The server owns the keys. They do not change, and are checked on the network thread. */
#pragma once

#include "server/service.h"

typedef struct {
    const server_options *options;
    buffer key_file; /* its text, which keys point into */
    buffer clients;  /* one for each key; with no key, one for everybody */
    bool has_keys;
} access_rules;

/* Fails if keys are asked for and none is given. Free the rules after a failure too. */
bool access_load(access_rules *a, const server_options *options, error *err);
void access_free(access_rules *a);

/* Adds the CORS headers that are due. If false, these have prepared the refusal. */
bool access_admits_source(const access_rules *a, struct evhttp_request *http);
bool access_admits_key(const access_rules *a, struct evhttp_request *http, client **asker);
