/* body_limit.c - replaces libevent's 413 as it is being written.
 *
 * libevent 2.1 has no hook between a request's headers and its body. It can refuse by itself, in one of two
 * ways, and neither will do. "Lingering", it first waits for the whole body, which a client that sent
 * `Expect: 100-continue` never sends. Otherwise it answers at once, in HTML, and closes; the reset then
 * destroys the answer for any client that is still sending.
 *
 * So it refuses at once, and we watch its output. When its 413 begins, ours goes out instead, and a copy of
 * the descriptor discards the rest of the body until the client has read the answer. */
#include "server/body_limit.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "server/http.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* A refused client may go on sending for so long in all, and be silent for so long at a time. */
#define LINGER_SECONDS 30
static const struct timeval LONGEST_SILENCE = {5, 0};

/* A refused connection whose input is being discarded. There is no list of them but the loop's own events. */
typedef struct {
    struct event *readable; /* on our copy of the descriptor */
    double deadline;
} lingering;

static void stop_lingering(lingering *l)
{
    evutil_socket_t socket = event_get_fd(l->readable);
    event_free(l->readable);
    close(socket);
    free(l);
}

static void discard(evutil_socket_t socket, short events, void *argument)
{
    lingering *l = argument;
    char unwanted[1 << 16];
    if (!(events & EV_READ) || clock_seconds() > l->deadline ||
        recv(socket, unwanted, sizeof unwanted, MSG_DONTWAIT) <= 0)
        stop_lingering(l);
}

/* If it cannot, the connection just closes. */
static void linger(struct event_base *loop, evutil_socket_t socket)
{
    lingering *l = malloc(sizeof *l);
    int copy = l ? fcntl(socket, F_DUPFD_CLOEXEC, 0) : -1;
    struct event *readable = copy < 0 ? NULL : event_new(loop, copy, EV_READ | EV_PERSIST, discard, l);
    if (readable) {
        *l = (lingering){readable, clock_seconds() + LINGER_SECONDS};
        if (event_add(readable, &LONGEST_SILENCE) != 0)
            stop_lingering(l);
        return;
    }
    if (copy >= 0)
        close(copy);
    free(l);
}

/* The body has the fields of every protocol's errors. Nothing else waits to be sent, so the socket takes it
 * whole. After the shutdown libevent's own write fails, and it drops the connection. */
static void refuse(struct bufferevent *connection)
{
    char body[200], reply[400];
    int length =
        snprintf(body, sizeof body,
                 "{\"type\": \"error\", \"error\": {\"code\": 413, \"message\": \"the body is larger "
                 "than the limit of %d MiB, or its chunks are malformed\", \"type\": "
                 "\"request_too_large\"}}",
                 MAX_BODY_MIB);
    length = snprintf(reply, sizeof reply,
                      "HTTP/1.1 413 Content Too Large\r\nContent-Type: application/json; charset=utf-8\r\n"
                      "Content-Length: %d\r\nConnection: close\r\n\r\n%s",
                      length, body);
    evutil_socket_t socket = bufferevent_getfd(connection);
    send(socket, reply, (size_t)length, MSG_DONTWAIT | MSG_NOSIGNAL);
    shutdown(socket, SHUT_WR);
    linger(bufferevent_get_base(connection), socket);
}

/* Called on every change to a connection's output. libevent's refusal begins with a status line that is
 * added in one piece to an empty buffer. No piece of a stream starts like that, and a 413 that we deliver
 * ourselves has HTTP_TOO_LARGE_PHRASE. */
static void watch_output(struct evbuffer *output, const struct evbuffer_cb_info *change, void *connection)
{
    struct evbuffer_iovec first;
    if (change->orig_size || !change->n_added || evbuffer_peek(output, -1, NULL, &first, 1) < 1)
        return;
    span line = {first.iov_base, first.iov_len};
    bool is_413 =
        span_starts_with(line, span_of("HTTP/1.1 413 ")) || span_starts_with(line, span_of("HTTP/1.0 413 "));
    if (is_413 && !span_starts_with(span_from(line, strlen("HTTP/1.1 413 ")), span_of(HTTP_TOO_LARGE_PHRASE)))
        refuse(connection);
}

static struct bufferevent *new_connection(struct event_base *loop, void *unused)
{
    (void)unused;
    struct bufferevent *connection = bufferevent_socket_new(loop, -1, BEV_OPT_CLOSE_ON_FREE);
    if (connection)
        evbuffer_add_cb(bufferevent_get_output(connection), watch_output, connection);
    return connection;
}

void body_limit_enforce(struct evhttp *http)
{
    evhttp_set_max_body_size(http, MAX_BODY_MIB * MIB);
    evhttp_set_bevcb(http, new_connection, NULL);
}

/* Returning 1 ends the search. An event cannot be freed during it, so they are found one at a time. */
static int find_lingering(const struct event_base *loop, const struct event *one, void *found)
{
    (void)loop;
    if (event_get_callback(one) != discard)
        return 0;
    *(lingering **)found = event_get_callback_arg(one);
    return 1;
}

void body_limit_stop(struct event_base *loop)
{
    for (lingering *l; event_base_foreach_event(loop, find_lingering, &l) == 1;)
        stop_lingering(l);
}
