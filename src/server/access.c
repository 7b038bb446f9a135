/* access.c - loading the keys, judging where a request comes from, and matching its key. */
#include "server/access.h"

#include "base/numbers.h"
#include "base/shortage.h"
#include "base/utf8.h"
#include "server/http.h"

#include <assert.h>
#include <openssl/evp.h>
#include <strings.h>

/* A key's tenant id is the start of a SHA-256, so it can be written to disk without giving the key away.
 * Stored names and folders depend on this value. */
static bool identify(span key, digest *id)
{
    static const char PURPOSE[] = "lagoon tenant 1";
    unsigned char sum[EVP_MAX_MD_SIZE];
    EVP_MD_CTX *state = EVP_MD_CTX_new();
    bool ok = state && EVP_DigestInit_ex(state, EVP_sha256(), NULL) &&
              EVP_DigestUpdate(state, PURPOSE, sizeof PURPOSE) &&
              EVP_DigestUpdate(state, key.data, key.size) && EVP_DigestFinal_ex(state, sum, NULL);
    if (ok)
        memcpy(id, sum, sizeof *id);
    EVP_MD_CTX_free(state);
    return ok;
}

/* A key that is listed twice is one client. The empty key is the keyless tenant. A failure is noted
 * as a shortage. */
static void add_client(access_rules *a, span key)
{
    client added = {.key = key};
    for (int i = 0; i < BUFFER_COUNT(&a->clients, client); i++)
        if (span_equal(BUFFER_ITEMS(&a->clients, client)[i].key, key))
            return;
    if (key.size && !identify(key, &added.tenant.id))
        shortage_note();
    buffer_append(&a->clients, &added, sizeof added);
}

/* One key on each line, where a line can end with LF, CRLF or CR. A line that starts with # is a comment. */
static bool add_keys_of_file(access_rules *a, const char *path, error *err)
{
    if (!path[0])
        return fail(err,
                    "--api-key-file is blank; name a file, or leave the option out to serve without keys");
    if (!buffer_read_file(&a->key_file, path, MIB, err))
        return false;
    span text = span_skip_bom(buffer_span(&a->key_file));
    bool is_text = utf8_is_valid(text) && !memchr(text.data, 0, text.size), found = false;
    while (is_text && text.size)
        for (span line = span_take_until(&text, '\n'); line.size;) {
            span key = span_trim(span_take_until(&line, '\r'));
            if (key.size && key.data[0] != '#') {
                add_client(a, key);
                found = true;
            }
        }
    return found || fail(err, "%s: it must be UTF-8 text with a key on each line", path);
}

static bool add_listed_keys(access_rules *a, span list, error *err)
{
    bool found = false;
    while (list.size) {
        span key = span_trim(span_take_until(&list, ','));
        if (key.size)
            add_client(a, key);
        found |= key.size > 0;
    }
    return found || fail(err, "--api-key or LLAMA_API_KEY is blank; give a key, or leave it out to serve "
                              "without one");
}

bool access_load(access_rules *a, const server_options *options, error *err)
{
    *a = (access_rules){.options = options, .has_keys = options->keys || options->key_file};
    if ((options->key_file && !add_keys_of_file(a, options->key_file, err)) ||
        (options->keys && !add_listed_keys(a, span_of(options->keys), err)))
        return false;
    if (!a->has_keys)
        add_client(a, span_of(""));
    else if (BUFFER_COUNT(&a->clients, client) == 1)
        BUFFER_ITEMS(&a->clients, client)->tenant.is_alone = true;
    return no_shortage(err);
}

void access_free(access_rules *a)
{
    buffer_free(&a->clients);
    buffer_free(&a->key_file);
}

static bool equal_but_for_case(span a, span b)
{
    return a.size == b.size && strncasecmp(a.data, b.data, a.size) == 0;
}

/* `list` is separated by commas, and may be NULL. An item of "*" matches anything. Case is ignored, and so is
 * a slash at the end of an item, as in an origin that was copied from a browser. */
static bool is_listed(const char *list, span wanted)
{
    for (span rest = span_of(list ? list : ""); rest.size;) {
        span item = span_trim(span_take_until(&rest, ','));
        if (span_ends_with(item, span_of("/")))
            item.size--;
        if (span_is(item, "*") || equal_but_for_case(item, wanted))
            return true;
    }
    return false;
}

/* Whether it is an address, or a name that nobody can register in the public DNS. An IPv6 address arrives cut
 * at its first colon, and is known by its bracket. */
static bool is_private_name(span host)
{
    static const char *const ENDINGS[] = {".localhost", ".local", ".internal", ".lan", ".home.arpa"};
    bool numeric = true;
    for (size_t i = 0; i < host.size; i++)
        numeric = numeric && (host.data[i] == '.' || (host.data[i] >= '0' && host.data[i] <= '9'));
    for (int i = 0; i < COUNT_OF(ENDINGS); i++)
        if (host.size > strlen(ENDINGS[i]) &&
            equal_but_for_case(span_from(host, host.size - strlen(ENDINGS[i])), span_of(ENDINGS[i])))
            return true;
    return numeric || host.data[0] == '[' || !span_contains(host, ".");
}

/* An origin's host, with its port if it has one. Empty for an origin such as "null". */
static span host_of(span origin)
{
    span_take_until(&origin, '/'); /* the scheme, and its two slashes */
    span_take_until(&origin, '/');
    return origin;
}

static bool is_own_origin(span origin, span host)
{
    return host.size && equal_but_for_case(host_of(origin), host);
}

/* Whether the origin is a page that the browser got from its own machine, on any port. */
static bool is_local_origin(span origin)
{
    span host = host_of(origin);
    if (!span_ends_with(host, span_of("]")) && span_contains(host, ":"))
        host.size = span_find_last(host, span_of(":"));
    return word_index("localhost 127.0.0.1 [::1]", " ", host) >= 0;
}

static bool is_allowed_origin(const char *list, span origin)
{
    return is_listed(list, origin) || (is_local_origin(origin) && is_listed(list, span_of("localhost")));
}

bool access_admits_source(const access_rules *a, struct evhttp_request *http)
{
    span origin = http_header(http, "Origin"), host = http_header(http, "Host");
    span rest = host;
    span name = span_take_until(&rest, ':');
    error err;
    if (!a->has_keys && !is_private_name(name) && !is_listed(a->options->hosts, name) &&
        !is_listed(a->options->host, name)) {
        error_set(&err, "the host name '%.*s' is refused; give it in --allowed-hosts, or set --api-key",
                  SPAN_ARGS(name));
    } else if (origin.size && is_allowed_origin(a->options->origins, origin)) {
        span asked = http_header(http, "Access-Control-Request-Headers");
        http_add_header(http, "Access-Control-Allow-Origin", origin.data);
        http_add_header(http, "Access-Control-Allow-Methods", "GET, POST");
        http_add_header(http, "Access-Control-Allow-Headers", asked.size ? asked.data : "*");
        http_add_header(http, "Vary", "Origin");
        return true;
    } else if (origin.size && !is_own_origin(origin, host)) {
        error_set(&err, "requests from web pages at '%.*s' are refused; allow them with --cors-origins",
                  SPAN_ARGS(origin));
    } else {
        return true;
    }
    http_send_error(http, HTTP_FORBIDDEN, err.message);
    return false;
}

/* The time depends on the length of what was offered, and on nothing of the key. */
static bool matches(span key, span offered)
{
    assert(key.size > 0);
    volatile size_t difference = key.size ^ offered.size;
    for (size_t i = 0; i < offered.size; i++)
        difference |= (unsigned char)(offered.data[i] ^ key.data[i % key.size]);
    return difference == 0;
}

/* It tries every key, so that the time does not say which one matched. */
static client *client_with(const access_rules *a, span offered)
{
    client *all = BUFFER_ITEMS(&a->clients, client), *found = NULL;
    for (int i = 0; i < BUFFER_COUNT(&a->clients, client); i++)
        if (!a->has_keys || matches(all[i].key, offered))
            found = &all[i];
    return found;
}

bool access_admits_key(const access_rules *a, struct evhttp_request *http, client **asker)
{
    span bearer = http_header(http, "Authorization");
    span scheme = span_of("Bearer ");
    if (strncasecmp(bearer.data, scheme.data, scheme.size) == 0)
        bearer = span_trim(span_from(bearer, scheme.size));
    *asker = client_with(a, bearer);
    if (!*asker)
        *asker = client_with(a, http_header(http, "x-api-key"));
    if (!*asker) {
        http_add_header(http, "WWW-Authenticate", "Bearer");
        http_send_error(http, HTTP_UNAUTHORIZED, "Invalid API Key");
    }
    return *asker != NULL;
}
