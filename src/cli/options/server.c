/* server.c - the options of the HTTP server and the log. */
#include "base/log.h"
#include "base/numbers.h"
#include "cli/options/table.h"

#include <limits.h>

/* The levels are llama.cpp's, in which 3 is the default. */
static bool set_verbosity(const option *self, options *o, const char *value, error *err)
{
    double level;
    if (!parse_number(span_of(value), self->range, true, &level, err))
        return false;
    log_set_level(level < 3 ? LOG_WARNINGS : LOG_EVERYTHING);
    o->chat.explains_misses = level > 3;
    return true;
}

static bool set_verbose(const option *self, options *o, const char *value, error *err)
{
    (void)self;
    (void)value;
    (void)err;
    log_set_level(LOG_EVERYTHING);
    o->chat.explains_misses = true;
    return true;
}

static bool set_quiet(const option *self, options *o, const char *value, error *err)
{
    (void)value;
    return set_verbosity(self, o, "0", err);
}

static bool set_prefix(const option *self, options *o, const char *value, error *err)
{
    static const char PLAIN[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~/%:@+";
    span *prefix = option_field(self, o);
    for (*prefix = span_of(value); span_ends_with(*prefix, span_of("/"));)
        prefix->size--;
    return prefix->size == 0 || (value[0] == '/' && value[1] != '/' && !value[strspn(value, PLAIN)]) ||
           fail(err, "'%.60s' is not the start of a URL's path, such as /laguna", value);
}

static bool set_slots(const option *self, options *o, const char *value, error *err)
{
    int *slots = option_field(self, o);
    if (!set_integer(self, o, value, err))
        return false;
    if (*slots > MAX_SEQUENCES)
        log_info("%s: there are at most %d slots; more requests wait their turn", self->names, MAX_SEQUENCES);
    *slots = *slots <= 0 ? AUTOMATIC : min_int(*slots, MAX_SEQUENCES);
    return true;
}

/* clang-format off */
const option SERVER_OPTIONS[] = {
    {"--host", "ADDRESS,...", SERVE, set_string, AT(server.host), .help = "where to listen [127.0.0.1]"},
    {"--port", "N", SERVE, set_integer, AT(server.port), {0, 65535}, "0 takes a free one [8080]"},
    {"--api-prefix", "/PATH", SERVE, set_prefix, AT(server.prefix), .help = "goes before every route"},
    {"-a, --alias", "NAME", SERVE, set_string, AT(server.alias), .help = "the model's id in the API [its path]"},
    {"-np, --parallel", "N", SERVE, set_slots, AT(chat.engine.plan.sequences), {-1, INT_MAX},
     "requests served at once; they share the context [4]"},
    {"--api-key", "KEY,...", SERVE, set_string, AT(server.keys), .help = "clients must give one; each key has its own cache"},
    {"--api-key-file", "FILE", SERVE, set_string, AT(server.key_file), .help = "the same, one on each line"},
    {"--cors-origins", "ORIGIN,...", SERVE, set_string, AT(server.origins), .help = "web pages that may call the server; localhost for this machine's, or * [none]"},
    {"--allowed-hosts", "NAME,...", SERVE, set_string, AT(server.hosts),
     .help = "public names that reach a server with no key, or * [none]"},
    {"--metrics", NULL, SERVE, set_true, AT(server.metrics), .help = "serve /metrics, with totals over all keys"},
    {"--slots", NULL, SERVE, set_true, AT(server.slots), .help = "serve /slots [on]"},
    {"--no-slots", NULL, SERVE, set_false, AT(server.slots), .help = "do not"},
    {"--slot-save-path", "FOLDER", SERVE, set_string, AT(server.slot_folder), .help = "where /slots saves and restores"},
    {"-to, --timeout", "SECONDS", SERVE, set_integer, AT(server.idle_seconds), {1, INT_MAX}, "closes an idle connection [3600]"},
    {"--sse-ping-interval", "SECONDS", SERVE, set_integer, AT(server.ping_seconds), {-1, INT_MAX},
     "the longest silence in a stream; -1 for any [10]"},
    {"--sleep-idle-seconds", "SECONDS", SERVE, set_integer, AT(server.sleep_seconds), {-1, INT_MAX},
     "free the model's memory when idle so long [-1: never]"},
    {"--max-connections", "N", SERVE, set_integer, AT(server.max_connections), {1, 1e6}, "[1024]"},
    {"--log-disable", NULL, CHAT, set_quiet, .help = "log only warnings"},
    {"--log-file", "FILE", CHAT, set_output_path, AT(log_file), .help = "add the log to this file too"},
    {"-lv, --verbosity, --log-verbosity", "N", CHAT, set_verbosity, 0, {-1, INT_MAX}, "below 3, only warnings; above, as -v [3]"},
    {"-v, --verbose, --log-verbose", NULL, CHAT, set_verbose, .help = "also log the text at which a prompt leaves the cache"},
    {"--log-prompts-dir", "FOLDER", CHAT, set_string, AT(chat.prompt_folder), .help = "save each rendered prompt and raw reply there"},
    {"--webui, --ui", NULL, SERVE, set_true, AT(server.page), .help = "serve the web page at / [on]"},
    {"--no-webui, --no-ui", NULL, SERVE, set_false, AT(server.page), .help = "do not"},
    {0},
};
/* clang-format on */
