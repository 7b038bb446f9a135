#include "server/listener.h"

#include <errno.h>
#include <event2/listener.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static void describe(evutil_socket_t socket, listening_address *bound)
{
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char host[INET6_ADDRSTRLEN + 16] = "", port[8] = "";
    getsockname(socket, (struct sockaddr *)&address, &size);
    getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(bound->url, sizeof bound->url, address.ss_family == AF_INET6 ? "http://[%s]:%s" : "http://%s:%s",
             host, port);
    bound->loopback = strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0;
}

/* Out of descriptors, accepting would fail again at once, in a tight loop. */
static void pause_briefly(struct evconnlistener *listener, void *context)
{
    (void)listener;
    (void)context;
    nanosleep(&(struct timespec){0, 10000000}, NULL);
}

bool listener_attach(struct event_base *loop, struct evhttp *http, const char *host, int port,
                     listening_address *bound, error *err)
{
    char service[16];
    struct addrinfo *found;
    snprintf(service, sizeof service, "%d", port);
    int cause = getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (cause || !found)
        return fail(err, "cannot listen on %s: %s", host, gai_strerror(cause));
    const struct addrinfo *chosen = found;
    for (const struct addrinfo *a = found; a;
         a = a->ai_next) /* IPv4 for "localhost": every client tries it */
        if (a->ai_family == AF_INET && chosen->ai_family != AF_INET)
            chosen = a;
    struct evconnlistener *listener = evconnlistener_new_bind(
        loop, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE, SOMAXCONN,
        chosen->ai_addr, (int)chosen->ai_addrlen);
    cause = errno;
    freeaddrinfo(found);
    if (!listener)
        return fail(err, "cannot listen on %s port %d: %s%s", host, port, strerror(cause),
                    cause == EADDRINUSE ? "; choose another with --port" : "");
    /* Connections inherit this. Without it a token can wait 40 ms for the last one's acknowledgement. */
    setsockopt(evconnlistener_get_fd(listener), IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    describe(evconnlistener_get_fd(listener), bound);
    evconnlistener_set_error_cb(listener, pause_briefly);
    if (evhttp_bind_listener(http, listener))
        return true;
    evconnlistener_free(listener);
    return fail(err, "not enough memory to listen");
}
