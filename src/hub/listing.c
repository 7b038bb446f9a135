/* listing.c - what the server says that a repository has. It fills in hub_get's repository.
 *
 * One request turns the revision into a commit, and then that commit's tree is listed, following the Link
 * header from one batch to the next. So all the files are of one commit, even if the branch moves
 * meanwhile. */
#include "base/json.h"
#include "base/shortage.h"
#include "hub/repository.h"
#include "hub/retry.h"

#define SILENCE_SECONDS 30
#define MOST_PAGES 200 /* of a thousand entries each */

typedef struct {
    repository *repository;
    bool patient;
    web_reply *last;
} inquiry;

/* The token goes only to the endpoint that it was set for. A mirror's link to the next batch can lead to the
 * hub itself. */
static const char *token_for(const repository *r, const char *url)
{
    return span_starts_with(span_of(url), r->endpoint) && url[r->endpoint.size] == '/' ? r->token.data : NULL;
}

/* A GET whose reply is JSON, which the caller then owns. */
static bool call_api(const inquiry *q, const char *url, json_object **out, error *err)
{
    const repository *r = q->repository;
    web_request request = {url, token_for(r, url), .silence_seconds = SILENCE_SECONDS};
    retries attempts = {.has_reached_server = q->last->status != 0};
    buffer body = {0};
    bool ok;
    do {
        buffer_truncate(&body, 0);
        ok = web_fetch(request, &body, q->last, err);
    } while (!ok && q->patient && retry_after_waiting(&attempts, q->last, err));
    long status = q->last->status;
    if (status == 401 || status == 403 || status == 404)
        error_set(err, "revision '%s' is not there, or %s (HTTP %ld)", r->revision,
                  hub_token_advice(r->token.data), status);
    ok = ok && json_parse(buffer_span(&body), out, err);
    buffer_free(&body);
    return ok;
}

static void write_url(buffer *url, const repository *r, const char *route, const char *revision)
{
    buffer_truncate(url, 0);
    buffer_printf(url, "%.*s/api/models/%s/%s/", (int)r->endpoint.size, r->endpoint.data, r->name, route);
    web_add_path(url, span_of(revision), false);
}

static bool find_commit(const inquiry *q, error *err)
{
    repository *r = q->repository;
    buffer url = {0};
    json_object *about = NULL;
    write_url(&url, r, "revision", r->revision);
    bool ok = call_api(q, buffer_span(&url).data, &about, err) &&
              (is_hex(json_text(json_get(about, "sha")), COMMIT_DIGITS) ||
               fail(err, "the server's reply names no commit"));
    if (ok)
        memcpy(r->commit, json_text(json_get(about, "sha")).data, COMMIT_DIGITS);
    json_object_put(about);
    buffer_free(&url);
    return ok;
}

/* Adds the files of one reply, and skips any whose name or hash is not safe in a path. A gated repository
 * lists its files to anyone, but with stars for their hashes. Those get an empty one. */
static void add_page(buffer *listing, json_object *entries)
{
    for (size_t i = 0; i < json_length(entries); i++) {
        json_object *f = json_at(entries, i), *large = json_get(f, "lfs");
        span name = json_text(json_get(f, "path")), blob = json_text(json_get(large ? large : f, "oid"));
        int64_t bytes = json_object_get_int64(json_get(f, "size"));
        bool is_masked = blob.size && strspn(blob.data, "*") == blob.size;
        if (span_is(json_text(json_get(f, "type")), "file") && is_relative_path(name) && bytes >= 0 &&
            (is_masked || is_hex(blob, large ? 64 : COMMIT_DIGITS)))
            hub_file_add(listing, name, is_masked ? span_of("") : blob, (size_t)bytes);
    }
}

static bool list_files(const inquiry *q, error *err)
{
    repository *r = q->repository;
    buffer url = {0};
    bool ok = true;
    write_url(&url, r, "tree", r->commit);
    buffer_puts(&url, "?recursive=true");
    for (int page = 0; ok && url.size; page++) {
        json_object *entries = NULL;
        ok = (page < MOST_PAGES || fail(err, "its listing has more than %d pages", MOST_PAGES)) &&
             call_api(q, url.data, &entries, err);
        add_page(&r->listing, entries);
        json_object_put(entries);
        buffer_truncate(&url, 0);
        buffer_puts(&url, q->last->next_page);
    }
    buffer_free(&url);
    return ok && no_shortage(err);
}

bool listing_fetch(repository *r, bool patient, web_reply *last, error *err)
{
    inquiry q = {r, patient, last};
    *last = (web_reply){0};
    buffer_truncate(&r->listing, 0);
    buffer_truncate(&r->files, 0);
    if (!find_commit(&q, err) || !list_files(&q, err))
        return false;
    buffer_add(&r->files, buffer_span(&r->listing));
    if (!choose_files(&r->files, wanted_files(r, true), err))
        return false;
    for (int i = 0; i < BUFFER_COUNT(&r->files, hub_file); i++)
        if (!BUFFER_ITEMS(&r->files, hub_file)[i].blob[0])
            return fail(err, "it is gated, and %s", hub_token_advice(r->token.data));
    return true;
}
