/* arguments.c - two matchers that part at each value's start. The one that wins at its end goes on as
 * `json`. */
#include "chat/constraint/arguments.h"

#include "chat/markup/literal.h"

bool arguments_begin(argument_matcher *a, const schema_set *set, int node)
{
    a->as_json = true;
    a->as_text = false;
    return matcher_begin_call(&a->json, set, node);
}

void arguments_copy(argument_matcher *to, const argument_matcher *from)
{
    to->as_json = from->as_json;
    to->as_text = from->as_text;
    if (from->as_json)
        matcher_copy(&to->json, &from->json);
    if (from->as_text)
        matcher_copy(&to->text, &from->text);
}

void arguments_free(argument_matcher *a)
{
    matcher_free(&a->json);
    matcher_free(&a->text);
}

void arguments_steer(argument_matcher *a)
{
    a->json.at.steered = a->text.at.steered = true;
}

bool arguments_open_key(argument_matcher *a)
{
    return matcher_open_key(&a->json);
}

bool arguments_feed(argument_matcher *a, span bytes)
{
    for (size_t i = 0; i < bytes.size && (a->as_json || a->as_text); i++) {
        a->as_json = a->as_json && matcher_feed(&a->json, (unsigned char)bytes.data[i]);
        a->as_text = a->as_text && matcher_feed(&a->text, (unsigned char)bytes.data[i]);
    }
    return a->as_json || a->as_text;
}

bool arguments_open_value(argument_matcher *a)
{
    if (!matcher_close_key(&a->json))
        return false;
    matcher_copy(&a->text, &a->json);
    a->as_text = matcher_open_text(&a->text);
    a->as_json = matcher_open_json(&a->json);
    return a->as_json || a->as_text;
}

bool arguments_close_value(argument_matcher *a, span value, bool *is_text)
{
    bool as_json = a->as_json && matcher_close_value(&a->json);
    *is_text = a->as_text && !(as_json && literal_is_plain(value)) && matcher_close_value(&a->text);
    if (*is_text)
        matcher_copy(&a->json, &a->text);
    a->as_json = as_json || *is_text;
    a->as_text = false;
    return a->as_json;
}

bool arguments_end(argument_matcher *a)
{
    return matcher_end_call(&a->json);
}
