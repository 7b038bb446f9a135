/* The options that shape replies and the server. */
#include "cli/option_table.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>

static bool set_seed(const option *self, options *o, const char *value, error *err)
{
    (void)self;
    char *end;
    errno = 0;
    o->chat.defaults.sampling.seed = strtoll(value, &end, 10);
    return (end != value && !*end && errno == 0) || fail(err, "'%.60s' is not a whole number", value);
}

static bool set_reasoning(const option *self, options *o, const char *value, error *err)
{
    int index;
    o->chat.defaults.thinking = strcmp(value, "off") != 0;
    return option_choose(value, self->argument, &index, err);
}

static bool set_template_variables(const option *self, options *o, const char *value, error *err)
{
    (void)self;
    json_object *variables;
    request_defaults *d = &o->chat.defaults;
    bool ok = json_parse(span_of(value), &variables, err) &&
              (json_object_is_type(variables, json_type_object) || fail(err, "not a JSON object")) &&
              request_read_template_variables(variables, &d->thinking, &d->preserve_thinking, err);
    json_object_put(variables);
    return ok;
}

#define SAMPLING(member) AT(chat.defaults.sampling.member)

/* clang-format off */
const option CHAT_OPTIONS[] = {
    {"--host", "ADDRESS", SERVE, set_string, AT(server.host), .help = "where to listen [127.0.0.1]"},
    {"--port", "N", SERVE, set_integer, AT(server.port), {0, 65535}, "0 takes a free one [8080]"},
    {"-a, --alias", "NAME", SERVE, set_string, AT(server.alias), .help = "the model's id in the API [its path]"},
    {"-n, --predict, --n-predict", "N", CHAT, set_integer, AT(chat.defaults.max_tokens), {NO_LIMIT, INT_MAX},
     "the most tokens in a reply [-1: no limit]"},
    {"-rea, --reasoning", "on|off|auto", CHAT, set_reasoning, .help = "think before answering [on]"},
    {"--chat-template", "NAME", CHAT, set_string, AT(chat.format), .help = "v4, v5, v8 or v8-preserve [from the file]"},
    {"--chat-template-kwargs", "JSON", CHAT, set_template_variables, .help = "enable_thinking and preserve_thinking"},
    {"--temp, --temperature", "X", CHAT, set_real, SAMPLING(temperature), TEMPERATURE_LIMITS, "0 is greedy [1.0]"},
    {"--top-k", "N", CHAT, set_integer, SAMPLING(top_k), {-1, INT_MAX}, "0 keeps all tokens [20]"},
    {"--top-p", "X", CHAT, set_real, SAMPLING(top_p), SHARE_LIMITS, "1 keeps all tokens [1.0]"},
    {"--min-p", "X", CHAT, set_real, SAMPLING(min_p), SHARE_LIMITS, "0 keeps all tokens [0]"},
    {"--repeat-penalty", "X", CHAT, set_real, SAMPLING(repeat_penalty), REPEAT_PENALTY_LIMITS, "1 is off [1.0]"},
    {"--presence-penalty", "X", CHAT, set_real, SAMPLING(presence_penalty), PENALTY_LIMITS, "0 is off [0]"},
    {"--frequency-penalty", "X", CHAT, set_real, SAMPLING(frequency_penalty), PENALTY_LIMITS, "0 is off [0]"},
    {"--repeat-last-n", "N", CHAT, set_integer, SAMPLING(penalty_window), {-1, INT_MAX},
     "recent tokens that penalties see; -1 for all [64]"},
    {"-s, --seed", "N", CHAT, set_seed, .help = "makes sampling repeatable [-1: random]"},
    {"--reasoning-format", "auto|deepseek", CHAT, .set = require_choice},
    {"--jinja", NULL, CHAT, .set = set_nothing},
    {"-np, --parallel", "N", SERVE, .set = set_nothing},
    {0},
};
/* clang-format on */
