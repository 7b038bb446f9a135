/* chat.c - the options that shape replies. Most are defaults that a request can override. */
#include "base/numbers.h"
#include "base/utf8.h"
#include "cli/options/table.h"

#include <limits.h>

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

static bool set_reasoning_format(const option *self, options *o, const char *value, error *err)
{
    (void)self;
    return reasoning_place_named(span_of(value), &o->chat.defaults.reasoning_place, err);
}

static bool set_reasoning_effort(const option *self, options *o, const char *value, error *err)
{
    if (strcmp(value, "none") == 0)
        return set_false(self, o, value, err);
    return set_nothing(self, o, value, err);
}

static bool set_budget_message(const option *self, options *o, const char *value, error *err)
{
    return utf8_is_valid(span_of(value)) ? set_string(self, o, value, err)
                                         : fail(err, "the text is not UTF-8");
}

static bool set_template(const option *self, options *o, const char *value, error *err)
{
    (void)self;
    return chat_format_of_template(&o->chat.format, span_of(value)) ||
           chat_format_named(&o->chat.format, value, err);
}

static bool set_template_file(const option *self, options *o, const char *value, error *err)
{
    (void)self;
    buffer text = {0};
    bool ok = buffer_read_file(&text, value, MIB, err) &&
              (chat_format_of_template(&o->chat.format, buffer_span(&text)) ||
               fail(err,
                    "%s is not one of poolside's templates, and Jinja is not run here; use --chat-template "
                    "v4, v5, v8 or v8-preserve",
                    value));
    buffer_free(&text);
    return ok;
}

static bool set_no_guard(const option *self, options *o, const char *value, error *err)
{
    (void)self;
    for (span list = span_of(value); list.size;) {
        guard_set named;
        if (!guards_named(span_take_until(&list, ','), &named, err))
            return false;
        o->chat.defaults.guards &= ~named;
    }
    return true;
}

#define DEFAULT(member) AT(chat.defaults.member)

/* clang-format off */
const option CHAT_OPTIONS[] = {
    {"-n, --predict, --n-predict", "N", CHAT, set_integer, AT(chat.defaults.max_tokens), {NO_LIMIT, INT_MAX},
     "the most tokens in a reply [-1: no limit]"},
    {"-rea, --reasoning", "on|off|auto", CHAT, set_reasoning, .help = "think before answering [on]"},
    {"--reasoning-budget", "N", CHAT, set_integer, DEFAULT(thinking_budget), {NO_LIMIT, INT_MAX}, "the most tokens of it [-1: no limit]"},
    {"--reasoning-budget-message", "TEXT", CHAT, set_budget_message, DEFAULT(budget_message), .help = "ends reasoning that is cut short"},
    {"--reasoning-format", "FORMAT", SERVE, set_reasoning_format,
     .help = "deepseek: its own field; none: in the content; deepseek-legacy: both [deepseek]"},
    {"--reasoning-effort", "LEVEL", CHAT, set_reasoning_effort, DEFAULT(thinking), .help = "none turns thinking off; there are no other levels"},
    {"--reasoning-preserve", NULL, CHAT, set_true, DEFAULT(preserve_thinking), .help = "keep past reasoning also while thinking is off"},
    {"--no-reasoning-preserve", NULL, CHAT, set_false, DEFAULT(preserve_thinking), .help = "only while it is on [this]"},
    {"--no-guard", "NAME,...", CHAT, set_no_guard, .help = "turn off these guards, or all"},
    {"--prefill-assistant", NULL, SERVE, set_true, DEFAULT(continue_assistant), .help = "continue a last message that is the assistant's [on]"},
    {"--no-prefill-assistant", NULL, SERVE, set_false, DEFAULT(continue_assistant), .help = "answer it"},
    {"--chat-template", "NAME", CHAT, set_template, .help = "v4, v5, v8 or v8-preserve, or the text of one [from the file]"},
    {"--chat-template-file", "FILE", CHAT, set_template_file, .help = "the same, from a file"},
    {"--chat-template-kwargs", "JSON", CHAT, set_template_variables, .help = "enable_thinking and preserve_thinking"},
    {0},
};
/* clang-format on */
