#include "hub/web.h"

#include "base/numbers.h"

#include <curl/curl.h>
#include <stdlib.h>

#define LARGEST_BODY (64 * MIB)
#define CONNECT_SECONDS 20L

typedef struct {
    const web_request *request;
    CURL *handle;
    buffer refusal;
} transfer;

static long status_of(CURL *handle)
{
    long status = 0;
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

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

bool web_send(const web_request *r, long *status, error *err)
{
    char range[32], cause[CURL_ERROR_SIZE] = "";
    *status = 0;
    if (strncmp(r->url, "http://", 7) != 0 && strncmp(r->url, "https://", 8) != 0)
        return fail(err, "%s does not start with http:// or https://", r->url);
    if (r->token && strpbrk(r->token, "\r\n"))
        return fail(err, "the key has a line break in it");
    transfer t = {r, curl_easy_init()};
    if (!t.handle)
        return fail(err, "cannot start libcurl");
    struct curl_slist *headers = r->json ? curl_slist_append(NULL, "Content-Type: application/json") : NULL;
    snprintf(range, sizeof range, "%zu-", r->from);
    set_options(&t, range, headers);
    curl_easy_setopt(t.handle, CURLOPT_ERRORBUFFER, cause);
    CURLcode outcome = curl_easy_perform(t.handle);
    *status = status_of(t.handle);
    bool ok = outcome == CURLE_OK && (*status == 200 || *status == 206);
    if (!ok && *status >= 400)
        error_set(err, "%s: HTTP %ld: %.300s", r->url, *status, buffer_span(&t.refusal).data);
    else if (!ok)
        error_set(err, "%s: %s", r->url, cause[0] ? cause : "an unexpected reply");
    curl_easy_cleanup(t.handle);
    curl_slist_free_all(headers);
    buffer_free(&t.refusal);
    return ok;
}

static bool collect(void *context, long status, span bytes)
{
    (void)status;
    buffer *out = context;
    buffer_add(out, bytes);
    return !out->failed && out->size <= LARGEST_BODY;
}

bool web_fetch(web_request r, buffer *out, long *status, error *err)
{
    r.receive = collect;
    r.context = out;
    return web_send(&r, status, err);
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
