/* web.c - one libcurl easy handle for each request. Its callbacks pass a good reply's body on, keep a bad
 * one's for the message, and read the headers for paging and rate limits. */
#include "hub/web.h"

#include "base/numbers.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <strings.h>

#define LARGEST_BODY (64 * MIB)
#define CONNECT_SECONDS 20L

typedef struct {
    const web_request *request;
    CURL *handle;
    web_reply *reply;
    buffer refusal;   /* the body of a reply that is not 200 or 206 */
    buffer next_page; /* the link as the header has it */
} transfer;

static long status_of(CURL *handle)
{
    long status = 0;
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

/* libcurl's write callback. Returning less than `size` ends the transfer. */
static size_t receive(char *data, size_t one, size_t size, void *context)
{
    (void)one;
    transfer *t = context;
    long status = status_of(t->handle);
    if (status == 200 || status == 206)
        return t->request->receive(t->request->context, status, (span){data, size}) ? size : 0;
    buffer_append(&t->refusal, data, size);
    return t->refusal.size < MIB ? size : 0;
}

/* Takes the next page's URL out of a header such as: Link: <URL>; rel="next", <URL>; rel="last" */
static void find_next_page(span links, buffer *url)
{
    span_take_until(&links, '<');
    while (links.size) {
        span target = span_take_until(&links, '>'), parameters = span_take_until(&links, '<');
        if (span_contains(parameters, "rel=\"next\"") || span_contains(parameters, "rel=next")) {
            buffer_truncate(url, 0);
            buffer_add(url, target);
        }
    }
}

/* The hub's limiter says how many requests remain and when its window ends, with or without Retry-After, in a
 * header such as: RateLimit: "api";r=0;t=55. Returns 0 unless none remains. */
static double seconds_until_reset(span limit)
{
    size_t at = span_find(limit, span_of(";t="));
    return at != SPAN_NOT_FOUND && span_contains(limit, ";r=0;")
               ? (double)strtol(limit.data + at + 3, NULL, 10)
               : 0;
}

static size_t read_header(char *data, size_t one, size_t size, void *context)
{
    (void)one;
    transfer *t = context;
    span line = {data, size};                       /* it ends with a line break, which stops any number */
    if (span_starts_with(line, span_of("HTTP/"))) { /* what came before was a redirect's */
        buffer_truncate(&t->next_page, 0);
        t->reply->retry_seconds = 0;
    } else if (size > 5 && strncasecmp(data, "link:", 5) == 0) {
        find_next_page(line, &t->next_page);
    } else if (size > 10 && strncasecmp(data, "ratelimit:", 10) == 0 && data[size - 1] == '\n') {
        t->reply->retry_seconds = seconds_until_reset(line);
    }
    return size;
}

/* Puts the link, which can be relative, in the reply as a whole URL. */
static bool resolve_next_page(const transfer *t, error *err)
{
    char *here = NULL, *next = NULL;
    CURLU *url = curl_url();
    curl_easy_getinfo(t->handle, CURLINFO_EFFECTIVE_URL, &here);
    bool ok = url && here && curl_url_set(url, CURLUPART_URL, here, 0) == CURLUE_OK &&
              curl_url_set(url, CURLUPART_URL, t->next_page.data, 0) == CURLUE_OK &&
              curl_url_get(url, CURLUPART_URL, &next, 0) == CURLUE_OK &&
              strlen(next) < sizeof t->reply->next_page;
    if (ok)
        memcpy(t->reply->next_page, next, strlen(next) + 1);
    curl_free(next);
    curl_url_cleanup(url);
    return ok ||
           fail(err, "%s: the link to the next page is not a URL that can be followed", t->request->url);
}

/* Whether trying again may help. 501 and 505 say that the server will never do it. */
static bool is_transient(CURLcode outcome, long status)
{
    if (status >= 400)
        return status == 408 || status == 429 || (status >= 500 && status != 501 && status != 505);
    switch (outcome) {
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM: return true;
    default: return false;
    }
}

static void set_options(transfer *t, const char *range, struct curl_slist *headers)
{
    const web_request *r = t->request;
    CURL *h = t->handle;
    curl_easy_setopt(h, CURLOPT_URL, r->url);
    curl_easy_setopt(h, CURLOPT_USERAGENT, "lagoon/" LAGOON_VERSION);
    curl_easy_setopt(h, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(h, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(h, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(h, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(h, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(h, CURLOPT_LOW_SPEED_TIME, (long)r->silence_seconds);
    curl_easy_setopt(h, CURLOPT_BUFFERSIZE, 512L * 1024);
    curl_easy_setopt(h, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(h, CURLOPT_WRITEDATA, t);
    curl_easy_setopt(h, CURLOPT_HEADERFUNCTION, read_header);
    curl_easy_setopt(h, CURLOPT_HEADERDATA, t);
    curl_easy_setopt(h, CURLOPT_RANGE, r->from ? range : NULL);
    curl_easy_setopt(h, CURLOPT_HTTPHEADER, headers);
    if (getenv("SSL_CERT_FILE"))
        curl_easy_setopt(h, CURLOPT_CAINFO, getenv("SSL_CERT_FILE"));
    if (r->json)
        curl_easy_setopt(h, CURLOPT_POSTFIELDS, r->json);
    if (r->token) {
        curl_easy_setopt(h, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(h, CURLOPT_XOAUTH2_BEARER, r->token);
    }
}

bool web_send(const web_request *r, web_reply *reply, error *err)
{
    char range[32], cause[CURL_ERROR_SIZE] = "";
    *reply = (web_reply){0};
    if (strncmp(r->url, "http://", 7) != 0 && strncmp(r->url, "https://", 8) != 0)
        return fail(err, "%s does not start with http:// or https://", r->url);
    if (r->token && strpbrk(r->token, "\r\n"))
        return fail(err, "the key has a line break in it");
    transfer t = {r, curl_easy_init(), reply};
    if (!t.handle)
        return fail(err, "cannot start libcurl");
    struct curl_slist *headers = r->json ? curl_slist_append(NULL, "Content-Type: application/json") : NULL;
    snprintf(range, sizeof range, "%zu-", r->from);
    set_options(&t, range, headers);
    curl_easy_setopt(t.handle, CURLOPT_ERRORBUFFER, cause);
    CURLcode outcome = curl_easy_perform(t.handle);
    curl_off_t asked_seconds = 0; /* libcurl reads both of Retry-After's forms */
    curl_easy_getinfo(t.handle, CURLINFO_RETRY_AFTER, &asked_seconds);
    if (asked_seconds > 0)
        reply->retry_seconds = (double)asked_seconds;
    reply->status = status_of(t.handle);
    reply->is_transient = is_transient(outcome, reply->status);
    bool ok = outcome == CURLE_OK && (reply->status == 200 || reply->status == 206);
    if (!ok && reply->status >= 400)
        error_set(err, "%s: HTTP %ld: %.300s", r->url, reply->status, buffer_span(&t.refusal).data);
    else if (!ok)
        error_set(err, "%s: %s", r->url, cause[0] ? cause : "an unexpected reply");
    else if (t.next_page.size)
        ok = resolve_next_page(&t, err);
    curl_easy_cleanup(t.handle);
    curl_slist_free_all(headers);
    buffer_free(&t.refusal);
    buffer_free(&t.next_page);
    return ok;
}

static bool collect(void *context, long status, span bytes)
{
    (void)status;
    buffer *out = context;
    buffer_add(out, bytes);
    return !out->failed && out->size <= LARGEST_BODY;
}

bool web_fetch(web_request r, buffer *out, web_reply *reply, error *err)
{
    r.receive = collect;
    r.context = out;
    return web_send(&r, reply, err);
}

void web_add_path(buffer *url, span text, bool keep_slashes)
{
    for (;;) {
        span part = keep_slashes ? span_take_until(&text, '/') : text;
        char *escaped = part.size ? curl_easy_escape(NULL, part.data, (int)part.size) : NULL;
        buffer_puts(url, escaped ? escaped : "");
        curl_free(escaped);
        if (!keep_slashes || text.size == 0)
            return;
        buffer_puts(url, "/");
    }
}
