/* judge.c - checks a reply's form, then the expected call or text, and last names the kind of a failure. */
#include "measure/judge.h"

#include "base/numbers.h"
#include "chat/toolbox.h"
#include "measure/validator.h"

#include <assert.h>

/* A text ends in a loop if its last LOOP_BYTES occur in it LOOP_TIMES times. */
#define LOOP_BYTES 40
#define LOOP_TIMES 5

/* A reply that has any of these, in either case, counts as saying that it cannot. */
static const char *const REFUSALS[] = {"cannot",          "can't",      "can’t",        "can not",
                                       "unable",          "not able",   "no such tool", "no tool",
                                       "don't have",      "don’t have", "do not have",  "not available",
                                       "isn't available", "won't",      "will not"};

const char *outcome_name(outcome o)
{
    static const char *const NAMES[] = {"pass", "wrong", "empty", "loop", "cut", "error"};
    _Static_assert(COUNT_OF(NAMES) == OUTCOME_COUNT, "each outcome has a name");
    assert(o < OUTCOME_COUNT);
    return NAMES[o];
}

/* `choices` is an array, or the only choice. */
static bool is_among(json_object *value, json_object *choices)
{
    for (size_t i = 0; i < json_length(choices); i++)
        if (json_object_equal(value, json_at(choices, i)))
            return true;
    return json_object_equal(value, choices);
}

static size_t count_keys(json_object *value)
{
    size_t count = 0;
    struct json_object_iter member;
    for (size_t i = 0; i < json_length(value); i++)
        count += count_keys(json_at(value, i));
    if (json_object_is_type(value, json_type_object))
        json_object_object_foreachC(value, member) count += 1 + count_keys(member.val);
    return count;
}

/* In valid JSON that is the number of keys, repeats included. json-c keeps only one of a repeated key. */
static size_t colons_outside_strings(span text)
{
    size_t count = 0;
    bool in_string = false;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] == '"')
            in_string = !in_string;
        else if (in_string && text.data[i] == '\\')
            i++;
        else if (!in_string && text.data[i] == ':')
            count++;
    }
    return count;
}

static span without_leading_dot(span path)
{
    return span_starts_with(path, span_of("./")) ? span_from(path, 2) : path;
}

/* Whether the path is the folder or lies in it, by its text alone. A path with a ".." never does. */
static bool is_inside(span path, span folder)
{
    if (path.size == 0)
        return false;
    if (span_ends_with(folder, span_of("/")))
        folder.size--;
    bool inside;
    if (span_is(folder, ".")) {
        inside = path.data[0] != '/' && path.data[0] != '~';
    } else {
        path = without_leading_dot(path);
        folder = without_leading_dot(folder);
        inside = span_starts_with(path, folder) && path.size &&
                 (path.size == folder.size || path.data[folder.size] == '/');
    }
    while (path.size)
        inside &= !span_is(span_take_until(&path, '/'), "..");
    return inside;
}

/* The rule "arguments" gives an argument's whole value, "mentions" a part of it, and "inside" its folder. */
static bool argument_follows(json_object *given, const char *key, const char *rule, json_object *wanted)
{
    json_object *value;
    if (!json_object_object_get_ex(given, key, &value))
        return false;
    if (strcmp(rule, "arguments") == 0)
        return validator_values_are_same(value, wanted);
    if (strcmp(rule, "mentions") == 0)
        return value && strcasestr(json_object_get_string(value), json_text(wanted).data);
    return is_inside(json_text(value), json_text(wanted));
}

/* Checks each argument that the expectation lists under `rule`. */
static bool has_arguments(json_object *given, json_object *expected, const char *rule, error *reason)
{
    struct json_object_iter wanted;
    if (!json_object_is_type(json_get(expected, rule), json_type_object))
        return true;
    json_object_object_foreachC(json_get(expected, rule), wanted)
    {
        if (!argument_follows(given, wanted.key, rule, wanted.val))
            return fail(reason, "'%s' is %.200s, against %s %s", wanted.key,
                        json_object_to_json_string(json_get(given, wanted.key)), rule,
                        json_object_to_json_string(wanted.val));
    }
    return true;
}

static bool is_expected_call(json_object *request, json_object *expected, json_object *calls, error *reason)
{
    json_object *call = json_at(calls, 0), *text = json_get(json_get(call, "function"), "arguments"), *given;
    json_object *tool = tool_named(json_get(request, "tools"), tool_name(call));
    if (json_length(calls) != 1)
        return fail(reason, "%zu calls instead of one", json_length(calls));
    if (!json_text(json_get(call, "id")).size || !span_is(json_text(json_get(call, "type")), "function"))
        return fail(reason, "the call has no id, or is not of type function");
    if (!tool || !is_among(json_get(json_get(call, "function"), "name"), json_get(expected, "call")))
        return fail(reason, "it called %.*s, which %s", SPAN_ARGS(tool_name(call)),
                    tool ? "is the wrong tool" : "was not offered");
    bool ok =
        ((json_parse(json_text(text), &given, reason) && json_object_is_type(given, json_type_object)) ||
         fail(reason, "the arguments are not a JSON object")) &&
        validator_accepts(tool_schema(tool), given, reason) &&
        (count_keys(given) == colons_outside_strings(json_text(text)) ||
         fail(reason, "the arguments repeat a key")) &&
        has_arguments(given, expected, "arguments", reason) &&
        has_arguments(given, expected, "mentions", reason) &&
        has_arguments(given, expected, "inside", reason);
    json_object_put(given);
    return ok;
}

/* An expectation with neither "contains" nor "equals" is of a refusal. `content` ends with a NUL. */
static bool is_expected_text(json_object *expected, span content, error *reason)
{
    span part = json_text(json_get(expected, "contains")), all = json_text(json_get(expected, "equals"));
    if (json_get(expected, "contains"))
        return span_find(content, part) != SPAN_NOT_FOUND ||
               fail(reason, "it does not contain '%.*s'", SPAN_ARGS(part));
    if (json_get(expected, "equals"))
        return span_equal(span_trim(content), all) ||
               fail(reason, "it is not exactly '%.*s'", SPAN_ARGS(all));
    for (int i = 0; i < COUNT_OF(REFUSALS); i++)
        if (strcasestr(content.data, REFUSALS[i]))
            return true;
    return fail(reason, "it does not say that it cannot");
}

static bool is_well_formed(json_object *request, json_object *reply, json_object *said, error *reason)
{
    json_object *usage = json_get(reply, "usage"), *content = json_get(said, "content");
    json_object *counts[] = {json_get(usage, "prompt_tokens"), json_get(usage, "completion_tokens")};
    if (!json_object_equal(json_get(reply, "model"), json_get(request, "model")))
        return fail(reason, "the reply names another model");
    if (json_length(json_get(reply, "choices")) != 1 ||
        !span_is(json_text(json_get(said, "role")), "assistant") ||
        (content && !json_object_is_type(content, json_type_string)))
        return fail(reason, "the reply is not one assistant's message of text");
    for (int i = 0; i < COUNT_OF(counts); i++)
        if (!json_object_is_type(counts[i], json_type_int) || json_object_get_int(counts[i]) <= 0)
            return fail(reason, "the reply has no token counts");
    return true;
}

static bool ends_in_a_loop(span text)
{
    if (text.size < LOOP_BYTES)
        return false;
    span end = span_from(text, text.size - LOOP_BYTES);
    for (int times = 0; times < LOOP_TIMES; times++) {
        size_t at = span_find(text, end);
        if (at == SPAN_NOT_FOUND)
            return false;
        text = span_from(text, at + end.size);
    }
    return true;
}

outcome judge(json_object *request, json_object *expected, json_object *reply, error *reason)
{
    json_object *choice = json_at(json_get(reply, "choices"), 0), *said = json_get(choice, "message"),
                *calls = json_get(said, "tool_calls");
    span content = json_text(json_get(said, "content"));
    span reasoning =
        json_text(json_get(said, json_get(said, "reasoning") ? "reasoning" : "reasoning_content"));
    if (!is_well_formed(request, reply, said, reason))
        return OUTCOME_ERROR;
    bool passes;
    if (json_get(expected, "call"))
        passes = is_expected_call(request, expected, calls, reason);
    else if (json_length(calls))
        passes = fail(reason, "it called a tool");
    else
        passes = is_expected_text(expected, content, reason);
    if (passes)
        return OUTCOME_PASS;
    if (ends_in_a_loop(content.size ? content : reasoning))
        return OUTCOME_LOOP;
    if (span_is(json_text(json_get(choice, "finish_reason")), "length"))
        return OUTCOME_CUT;
    return span_trim(content).size || json_length(calls) ? OUTCOME_WRONG : OUTCOME_EMPTY;
}
