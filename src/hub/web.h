/* web.h - one HTTP request, by libcurl, which also follows redirects and reads the proxy variables. */
#pragma once

#include "base/buffer.h"

typedef struct {
    const char *url;
    const char *token; /* may be NULL; it is never sent on to another host or port */
    const char *json;  /* the body of a POST; NULL for a GET */
    size_t from;       /* asks for the bytes from here on */
    int silence_seconds;
    /* Gets the body of a reply of 200 or 206. False ends the request. */
    bool (*receive)(void *context, long status, span bytes);
    void *context;
} web_request;

/* *status is 0 if there was no reply. Any but 200 and 206 is a failure, whose message has the start of the
 * body. */
bool web_send(const web_request *r, long *status, error *err);

/* With the whole body, of at most 64 MiB, in `out`. */
bool web_fetch(web_request r, buffer *out, long *status, error *err);

/* Adds `text` as part of a URL's path, escaping all but slashes, or those too. */
void web_add_path(buffer *url, span text, bool keep_slashes);
