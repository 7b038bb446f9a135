/* web.h - one HTTP request, by libcurl, which also follows redirects and reads the proxy variables.
 *
 * It borrows the request, and keeps nothing between calls. It blocks the caller's thread, on which `receive`
 * runs too. */
#pragma once

#include "base/buffer.h"

typedef struct {
    const char *url;
    const char *token;   /* may be NULL; it is never sent on to another host or port */
    const char *json;    /* the body of a POST; NULL for a GET */
    size_t from;         /* asks for the bytes from here on */
    int silence_seconds; /* the request fails after this long without data */
    /* Gets the body of a reply of 200 or 206. False ends the request. */
    bool (*receive)(void *context, long status, span bytes);
    void *context;
} web_request;

typedef struct {
    long status;          /* 0 if there was no reply */
    bool is_transient;    /* the failure may go away: the network's, a 408, a 429 or a server's error */
    double retry_seconds; /* how long the server asks us to wait, or 0 */
    char next_page[4096]; /* the URL of `Link: rel="next"`, or empty */
} web_reply;

/* Any status but 200 and 206 is a failure. From 400 up, the message has the start of the body. *reply is
 * filled in either way. */
bool web_send(const web_request *r, web_reply *reply, error *err);

/* Sends the request, and appends the whole body, of at most 64 MiB, to `out`. It sets `receive` itself. */
bool web_fetch(web_request r, buffer *out, web_reply *reply, error *err);

/* Appends `text` as part of a URL's path, percent-encoded. Its slashes are encoded too, unless
 * `keep_slashes`. */
void web_add_path(buffer *url, span text, bool keep_slashes);
