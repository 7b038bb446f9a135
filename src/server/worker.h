/* worker.h - one POST request, on a thread of its own from its body to its last byte.
 *
 * All work that grows with a request happens there: parsing, tokenizing, compiling schemas, writing the reply
 * and freeing it all. The network thread only moves finished bytes, so no request can hold up another's
 * stream, or /health. A handler may therefore block. It may read its evhttp_request and prepare a reply in it
 * (http.h), but must call nothing else of libevent's.
 *
 * The network thread creates each worker, and frees it once its thread has ended. Private to this folder. */
#pragma once

#include "server/service.h"

#include <event2/event.h>

/* For the network thread. */

/* NULL if there is no memory. */
workers *workers_open(struct event_base *loop, const server_options *options);

/* Cancels those under way, waits for them and sends their replies. The engine must have stopped, so that none
 * waits for it. Accepts NULL. */
void workers_close(workers *all);

/* Starts a thread that parses the body and runs the handler, with a copy of the service; the reply is sent as
 * it becomes ready. Unless `needs_body`, an empty body stands for {}. Returns false if it could not start,
 * with the error prepared as the reply. */
bool worker_start(const service *s, struct evhttp_request *http, route_handler *handle, bool needs_body);

/* For the worker's thread. */

/* Set once nobody wants the reply. The handler may set it too, and any thread may read it. */
atomic_bool *worker_cancellation(worker *w);

/* A large body is prepared only with one of a few permits, because parsing it can need forty times its size.
 * This gives back the worker's permit, if it has one. Call it before waiting for the engine. */
void worker_return_permit(worker *w);

/* Makes the reply a stream, with a 200 and the headers that it has now. From then on the request's output is
 * the network thread's, so no http_send may follow. The stream ends when the handler returns. */
void worker_open_stream(worker *w);

/* Copies bytes into the stream, and never waits for the client. False if there is no memory. */
bool worker_stream(worker *w, span bytes);
