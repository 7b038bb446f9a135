/* server.h - the HTTP server.
 *
 * The calling thread runs the network, and neither waits nor does work that grows with a request. A second
 * thread owns the engine (jobs.h), and each POST has one of its own (worker.h). */
#pragma once

#include "chat/chat.h"

typedef struct {
    const char *host;
    int port;          /* 0 takes a free one, which is logged */
    const char *alias; /* the model's id; NULL for its path */
    /* Lists are separated by commas, and any of these may be NULL. */
    const char *keys, *key_file, *origins, *hosts, *slot_folder;
    span prefix;       /* of every route; empty, or from a slash and with none at its end */
    int sleep_seconds; /* of idleness, after which the model is freed; 0 or less for never */
    int idle_seconds, ping_seconds, max_connections;
    bool slots, metrics, page;
} server_options;

#define SERVER_DEFAULTS                                                                                      \
    ((server_options){.host = "127.0.0.1",                                                                   \
                      .port = 8080,                                                                          \
                      .idle_seconds = 3600,                                                                  \
                      .ping_seconds = 10,                                                                    \
                      .max_connections = 1024,                                                               \
                      .slots = true,                                                                         \
                      .page = true})

/* Listens, loads the weights, and serves until SIGINT or SIGTERM. */
bool server_run(chat *c, const server_options *options, error *err);
