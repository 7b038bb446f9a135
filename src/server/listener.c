/* listener.c - resolves each host, and binds it with our own backlog and socket options. */
#include "server/listener.h"

#include "base/files.h"
#include "base/log.h"
#include "base/span.h"

#include <errno.h>
#include <event2/listener.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* Records where the socket is really bound, and so which port the system chose. */
static void add_address(evutil_socket_t socket, listening_address *bound)
{
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char host[INET6_ADDRSTRLEN + 16] = "", port[8] = "", url[sizeof bound->url];
    getsockname(socket, (struct sockaddr *)&address, &size);
    getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(url, sizeof url, address.ss_family == AF_INET6 ? "http://[%s]:%s" : "http://%s:%s", host, port);
    if (bound->url[0])
        log_info("also listening on %s", url);
    else
        memcpy(bound->url, url, sizeof url);
    if (strncmp(host, "127.", 4) != 0 && strcmp(host, "::1") != 0)
        memcpy(bound->exposed_url, url, sizeof url);
    bound->port = (int)strtol(port, NULL, 10);
}

/* Called when accepting fails. With no descriptor left it would fail again at once, in a tight loop. */
static void pause_briefly(struct evconnlistener *listener, void *context)
{
    (void)listener;
    (void)context;
    nanosleep(&(struct timespec){0, 10000000}, NULL);
}

/* Alone, "::" takes IPv4 too. Among several it must not, or "0.0.0.0" could not be bound beside it. */
static bool attach_one(struct event_base *loop, struct evhttp *http, const char *host, bool is_alone,
                       listening_address *bound, error *err)
{
    if (span_ends_with(span_of(host), span_of(".sock")))
        return fail(err, "--host %s: Unix sockets are not supported; put a proxy in front", host);
    int port = bound->port;
    char service[16];
    struct addrinfo *found;
    snprintf(service, sizeof service, "%d", port);
    int cause = getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (cause || !found)
        return fail(err, "cannot listen on %s: %s", host, gai_strerror(cause));
    const struct addrinfo *chosen = found;
    /* A name such as "localhost" gets its IPv4 address, which every client tries. */
    for (const struct addrinfo *a = found; a; a = a->ai_next)
        if (a->ai_family == AF_INET && chosen->ai_family != AF_INET)
            chosen = a;
    unsigned flags = LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE |
                     (chosen->ai_family == AF_INET6 && !is_alone ? LEV_OPT_BIND_IPV6ONLY : 0);
    struct evconnlistener *listener =
        evconnlistener_new_bind(loop, NULL, NULL, flags, SOMAXCONN, chosen->ai_addr, (int)chosen->ai_addrlen);
    cause = errno;
    freeaddrinfo(found);
    if (!listener)
        return fail(err, "cannot listen on %s port %d: %s%s", host, port, strerror(cause),
                    cause == EADDRINUSE ? "; choose another with --port" : "");
    /* Connections inherit this. Without it a token can wait 40 ms for the last one's acknowledgement. */
    setsockopt(evconnlistener_get_fd(listener), IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    add_address(evconnlistener_get_fd(listener), bound);
    evconnlistener_set_error_cb(listener, pause_briefly);
    if (evhttp_bind_listener(http, listener))
        return true;
    evconnlistener_free(listener);
    return fail(err, "not enough memory to listen");
}

bool listener_attach(struct event_base *loop, struct evhttp *http, const char *hosts, int port,
                     listening_address *bound, error *err)
{
    *bound = (listening_address){.port = port};
    span rest = span_of(hosts);
    do {
        span host = span_trim(span_take_until(&rest, ','));
        if (!attach_one(loop, http, path_format("%.*s", SPAN_ARGS(host)).text, !strchr(hosts, ','), bound,
                        err))
            return false;
    } while (rest.size);
    return true;
}
