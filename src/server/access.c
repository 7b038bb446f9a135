#include "server/access.h"

#include "base/numbers.h"
#include "server/http.h"

#include <strings.h>

static void add_keys(access_rules *a, span list, char separator)
{
    while (list.size) {
        span key = span_trim(span_take_until(&list, separator));
        if (key.size && !(separator == '\n' && key.data[0] == '#')) {
            buffer_add(&a->keys, key);
            buffer_puts(&a->keys, "\n");
        }
    }
}

bool access_load(access_rules *a, const server_options *options, error *err)
{
    buffer file = {0};
    *a = (access_rules){.options = options};
    bool ok = !options->key_file || buffer_read_file(&file, options->key_file, MIB, err);
    add_keys(a, span_skip_bom(buffer_span(&file)), '\n');
    if (ok && options->key_file && (a->keys.size == 0 || !file.data || memchr(file.data, 0, file.size)))
        ok = fail(err, "%s: it must be UTF-8 text with a key on each line", options->key_file);
    add_keys(a, span_of(options->keys ? options->keys : ""), ',');
    buffer_free(&file);
    return ok && (!a->keys.failed || fail(err, "not enough memory for the keys"));
}

void access_free(access_rules *a)
{
    buffer_free(&a->keys);
}

static bool equal_but_for_case(span a, span b)
{
    return a.size == b.size && strncasecmp(a.data, b.data, a.size) == 0;
}

static bool is_listed(const char *list, span wanted)
{
    for (span rest = span_of(list ? list : ""); rest.size;) {
        span item = span_trim(span_take_until(&rest, ','));
        item.size -= span_ends_with(item, span_of("/"));
        if (span_is(item, "*") || equal_but_for_case(item, wanted))
            return true;
    }
    return false;
}

/* An address, or a name that nobody can register in the public DNS. */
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

static bool is_own_origin(span origin, span host)
{
    size_t scheme = span_find(origin, span_of("://"));
    return scheme != SPAN_NOT_FOUND && equal_but_for_case(span_from(origin, scheme + 3), host);
}

bool access_admits_source(const access_rules *a, struct evhttp_request *http)
{
    span origin = http_header(http, "Origin"), host = http_header(http, "Host"), rest = host,
         name = span_take_until(&rest, ':');
    error err;
    if (!a->keys.size && !is_private_name(name) && !is_listed(a->options->hosts, name) &&
        !is_listed(a->options->host, name)) {
        error_set(&err, "the host name '%.*s' is refused; give it in --allowed-hosts, or set --api-key",
                  SPAN_ARGS(name));
    } else if (origin.size && is_listed(a->options->origins, origin)) {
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
    volatile size_t difference = key.size ^ offered.size;
    for (size_t i = 0; i < offered.size; i++)
        difference |= (unsigned char)(offered.data[i] ^ key.data[i % key.size]);
    return difference == 0;
}

bool access_admits_key(const access_rules *a, struct evhttp_request *http)
{
    span bearer = http_header(http, "Authorization");
    if (strncasecmp(bearer.data, "Bearer ", 7) == 0)
        bearer = span_trim(span_from(bearer, 7));
    bool admitted = a->keys.size == 0;
    for (span rest = buffer_span(&a->keys); rest.size;) {
        span key = span_take_until(&rest, '\n');
        admitted |= key.size && matches(key, bearer);
        admitted |= key.size && matches(key, http_header(http, "x-api-key"));
    }
    if (!admitted) {
        http_add_header(http, "WWW-Authenticate", "Bearer");
        http_send_error(http, HTTP_UNAUTHORIZED, "Invalid API Key");
    }
    return admitted;
}
