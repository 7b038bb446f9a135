/* setters.c - turning an option's text into its value, for the kinds that many options share. */
#include "base/log.h"
#include "base/output.h"
#include "cli/options/table.h"

#include <math.h>
#include <stdlib.h>

void *option_field(const option *self, options *o)
{
    return (char *)o + self->offset;
}

bool parse_number(span text, limits range, bool whole, double *out, error *err)
{
    char *end;
    *out = strtod(text.data, &end);
    return (text.size && end == text.data + text.size && *out >= range.low && *out <= range.high &&
            (!whole || *out == floor(*out))) ||
           fail(err, "'%.*s' is not a %snumber from %.10g to %.10g", SPAN_ARGS(text), whole ? "whole " : "",
                range.low, range.high);
}

bool option_choose(const char *value, const char *choices, int *index, error *err)
{
    *index = word_index(choices, "|", span_of(value));
    return *index >= 0 || fail(err, "'%.60s' is not one of %s", value, choices);
}

bool set_string(const option *self, options *o, const char *value, error *err)
{
    (void)err;
    *(const char **)option_field(self, o) = value;
    return true;
}

bool set_output_path(const option *self, options *o, const char *value, error *err)
{
    return (value[0] || fail(err, "the file's name is blank")) && set_string(self, o, value, err);
}

const char *switch_word(const char *word)
{
    if (word_index("enabled|true|1", "|", span_of(word)) >= 0)
        return "on";
    if (word_index("disabled|false|0", "|", span_of(word)) >= 0)
        return "off";
    return strcmp(word, "-1") == 0 ? "auto" : word;
}

bool option_apply(const option *self, options *o, const char *value, error *err)
{
    if (value && self->argument && strstr(self->argument, "on|off"))
        value = switch_word(value);
    bool names_input =
        value && self->argument && strstr(self->argument, "FILE") && self->set != set_output_path;
    return (!names_input || output_protect(value, err)) && self->set(self, o, value, err);
}

bool set_true(const option *self, options *o, const char *value, error *err)
{
    (void)value;
    (void)err;
    *(bool *)option_field(self, o) = true;
    return true;
}

bool set_false(const option *self, options *o, const char *value, error *err)
{
    (void)value;
    (void)err;
    *(bool *)option_field(self, o) = false;
    return true;
}

bool refuse(const option *self, options *o, const char *value, error *err)
{
    double number;
    if (value && self->range.low <= self->range.high &&
        parse_number(span_of(value), self->range, false, &number, err))
        return set_nothing(self, o, value, err);
    return fail(err, "not supported; %s", self->help);
}

bool set_switch(const option *self, options *o, const char *value, error *err)
{
    (void)err;
    *(bool *)option_field(self, o) = !value || strcmp(value, "on") == 0;
    return true;
}

bool set_real(const option *self, options *o, const char *value, error *err)
{
    return parse_number(span_of(value), self->range, false, option_field(self, o), err);
}

bool set_integer(const option *self, options *o, const char *value, error *err)
{
    double number;
    if (!parse_number(span_of(value), self->range, true, &number, err))
        return false;
    *(int *)option_field(self, o) = (int)number;
    return true;
}

bool require_choice(const option *self, options *o, const char *value, error *err)
{
    (void)o;
    int index;
    return option_choose(value, self->argument, &index, err);
}

bool set_nothing(const option *self, options *o, const char *value, error *err)
{
    (void)self;
    (void)value;
    (void)err;
    log_info("%.*s: accepted, but has no effect here", SPAN_ARGS(o->spelling));
    return true;
}
