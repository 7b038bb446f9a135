/* server.h - the HTTP server.
 *
 * It borrows the chat and the options, and has three kinds of thread:
 *
 * - The network thread is the caller's. It runs libevent's loop, checks access, answers each GET and sends
 *   all bytes. It neither waits nor does work that grows with a request.
 * - Each POST has a worker (worker.h): a thread that parses its body, runs its handler and writes its reply.
 * - The engine's thread (jobs.h) loads the model and drives the scheduler.
 *
 * Two locks join them, and no thread holds both. The jobs' lock covers what passes to and from the engine's
 * thread, and each worker's lock covers what passes from it to the network thread. */
#pragma once

#include "chat/chat.h"

typedef struct {
    const char *host;
    int port; /* 0 takes a free one, which is logged */
    const char
        *alias; /* names separated by commas, of which the first is the model's id; NULL for its path */
    /* Any of these may be NULL. `keys`, `origins` and `hosts` are lists separated by commas. */
    const char *keys, *key_file, *origins, *hosts, *slot_folder;
    span prefix;       /* of every route; empty, or starting with a slash and not ending with one */
    int sleep_seconds; /* of idleness, after which the model is freed; 0 or less for never */
    int idle_seconds;  /* after which a silent connection is closed */
    int ping_seconds;  /* after which a silent stream gets an event; 0 or less for never */
    int max_connections;
    bool slots, metrics, page; /* whether /slots, /metrics and the web page are served */
} server_options;

#define SERVER_DEFAULTS                                                                                      \
    ((server_options){.host = "127.0.0.1",                                                                   \
                      .port = 8080,                                                                          \
                      .idle_seconds = 3600,                                                                  \
                      .ping_seconds = 10,                                                                    \
                      .max_connections = 1024,                                                               \
                      .slots = true,                                                                         \
                      .page = true})

/* Listens, loads the weights, and serves until SIGINT or SIGTERM. Returns false if it cannot start, or if
 * the engine fails. */
bool server_run(chat *c, const server_options *options, error *err);
