/* worker.h - one POST request, on a thread of its own from its body to its last byte.
 *
 * All work that grows with a request happens there: parsing, tokenizing, compiling schemas, writing the reply
 * and freeing it all. The network thread only moves finished bytes, so no request can hold up another's
 * stream, or /health. A handler may therefore block. It may read its evhttp_request and prepare a reply in it
 * (http.h), but must call nothing else of libevent's. Private to this folder. */
#pragma once

#include "server/service.h"

#include <event2/event.h>

/* For the network thread. */

/* NULL if there is no memory. */
workers *workers_open(struct event_base *loop, const server_options *options);

/* Cancels those under way, waits for them and sends their replies. The engine must have stopped, so that none
 * waits for it. Accepts NULL. */
void workers_close(workers *all);

/* Runs the handler on the parsed body, with a copy of the service, and then sends its reply. Returns false if
 * it could not, with the error prepared as the reply. */
bool worker_start(const service *s, struct evhttp_request *http, route_handler *handle, bool needs_body);

/* For the worker's thread. */

/* Set once nobody wants the reply. The handler may set it too, and any thread may read it. */
atomic_bool *worker_cancellation(worker *w);

/* Large bodies take turns, because parsing one can need forty times its size. This ends the worker's turn
 * early, before it waits for the engine. */
void worker_end_turn(worker *w);

/* The reply is a stream, with a 200 and the headers that it has now. It ends when the handler returns. */
void worker_open_stream(worker *w);

/* False if there is no memory. */
bool worker_stream(worker *w, span bytes);
