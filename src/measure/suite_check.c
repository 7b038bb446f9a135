/* suite_check.c - whether a suite says what its author meant. It only reads the suite, for suite_open. */
#include "base/numbers.h"
#include "measure/suite.h"
#include "measure/validator.h"

/* An "expect" has exactly one of these. */
static const char *const KINDS[] = {"call", "refusal", "contains", "equals"};

/* Whatever is misspelt, misplaced or of the wrong type would leave a check out, and wrong answers would pass.
 * So each object of a suite has a table of all the members that it may have. */
typedef struct {
    const char *key;
    bool (*is_valid)(json_object *value);
    const char *form; /* for the message */
} member_rule;

static bool is_anything(json_object *value)
{
    (void)value;
    return true;
}

static bool is_object(json_object *value)
{
    return json_object_is_type(value, json_type_object);
}

static bool is_array(json_object *value)
{
    return json_object_is_type(value, json_type_array);
}

static bool is_string(json_object *value)
{
    return json_object_is_type(value, json_type_string);
}

static bool is_text(json_object *value)
{
    return span_trim(json_text(value)).size > 0;
}

static bool is_trimmed_text(json_object *value)
{
    return is_text(value) && span_trim(json_text(value)).size == json_text(value).size;
}

static bool is_true(json_object *value)
{
    return json_object_is_type(value, json_type_boolean) && json_object_get_boolean(value);
}

static bool is_list_of_texts(json_object *value)
{
    for (size_t i = 0; i < json_length(value); i++)
        if (!is_text(json_at(value, i)))
            return false;
    return is_array(value);
}

static bool is_one_or_more_texts(json_object *value)
{
    return is_text(value) || (is_list_of_texts(value) && json_length(value) > 0);
}

static bool is_object_of_texts(json_object *value)
{
    struct json_object_iter entry;
    if (!is_object(value))
        return false;
    json_object_object_foreachC(value, entry)
    {
        if (!is_text(entry.val))
            return false;
    }
    return true;
}

/* Each of these is a rule's `is_valid` and `form`. A table of rules ends with a zeroed one. */
#define TEXT is_text, "text that is not blank"
#define OBJECT is_object, "an object"

static const member_rule TOOL_RULES[] = {{"description", is_string, "text"}, {"parameters", OBJECT}, {0}};

static const member_rule CASE_RULES[] = {{"id", TEXT},
                                         {"category", TEXT},
                                         {"system", is_string, "text"},
                                         {"tools", is_list_of_texts, "an array of tools' names"},
                                         {"user", TEXT},
                                         {"then", is_array, "an array of turns"},
                                         {"expect", OBJECT},
                                         {0}};

static const member_rule TURN_RULES[] = {{"call", TEXT},
                                         {"arguments", is_anything, ""},
                                         {"result", is_string, "text"},
                                         {"assistant", TEXT},
                                         {"user", TEXT},
                                         {0}};

static const member_rule EXPECT_RULES[] = {
    {"call", is_one_or_more_texts, "a tool's name, or an array of at least one"},
    {"arguments", OBJECT},
    {"mentions", is_object_of_texts, "an object of texts that are not blank"},
    {"inside", is_object_of_texts, "an object of folders' names"},
    {"refusal", is_true, "true"},
    {"contains", TEXT},
    {"equals", is_trimmed_text, "text with no white space around it"},
    {0}};

static bool check_members(json_object *object, const member_rule *rules, error *err)
{
    struct json_object_iter entry;
    if (!is_object(object))
        return fail(err, "it must be an object");
    json_object_object_foreachC(object, entry)
    {
        const member_rule *rule = rules;
        while (rule->key && strcmp(rule->key, entry.key) != 0)
            rule++;
        if (rule->key && !rule->is_valid(entry.val))
            return fail(err, "'%s' must be %s", rule->key, rule->form);
        if (rule->key)
            continue;
        error_set(err, "'%.60s' is not one of %s", entry.key, rules->key);
        for (rule = rules + 1; rule->key; rule++)
            error_set(err, "%s, %s", err->message, rule->key);
        return false;
    }
    return true;
}

static bool check_turns(json_object *turns, error *err)
{
    for (size_t i = 0; i < json_length(turns); i++) {
        json_object *turn = json_at(turns, i);
        if (!check_members(turn, TURN_RULES, err))
            return fail(err, "then[%zu]: %s", i, err->message);
        bool is_call = json_get(turn, "call") && json_get(turn, "result");
        bool has_speaker = json_get(turn, "user") || json_get(turn, "assistant");
        bool is_message = has_speaker && json_object_object_length(turn) == 1;
        if (!is_message && (!is_call || has_speaker))
            return fail(err, "then[%zu]: it must be a 'call' with its 'result', or 'user', or 'assistant'",
                        i);
    }
    return true;
}

static bool is_offered(json_object *tools, json_object *name)
{
    for (size_t i = 0; i < json_length(tools); i++)
        if (json_object_equal(json_at(tools, i), name))
            return true;
    return false;
}

static bool check_expectation(json_object *expected, json_object *tools, error *err)
{
    json_object *call = json_get(expected, "call");
    int kinds = 0;
    if (expected && !check_members(expected, EXPECT_RULES, err))
        return false;
    for (int i = 0; i < COUNT_OF(KINDS); i++)
        if (json_get(expected, KINDS[i]))
            kinds++;
    if (kinds != 1)
        return fail(err, "'expect' needs exactly one of call, refusal, contains and equals");
    if (!call && json_object_object_length(expected) > 1)
        return fail(err, "'arguments', 'mentions' and 'inside' go only with 'call'");
    for (size_t i = 0; call && i < max_size(json_length(call), 1); i++) {
        json_object *name = is_array(call) ? json_at(call, i) : call;
        if (!is_offered(tools, name))
            return fail(err, "it expects a call of '%.*s', which is not among its 'tools'",
                        SPAN_ARGS(json_text(name)));
    }
    return true;
}

/* `seen` is an object whose keys are the earlier cases' ids. */
static bool check_case(const suite *s, json_object *one, json_object *seen, error *err)
{
    json_object *tools = json_get(one, "tools");
    span id = json_text(json_get(one, "id"));
    if (!check_members(one, CASE_RULES, err))
        return false;
    if (!id.size || !json_get(one, "category"))
        return fail(err, "it needs an 'id' and a 'category'");
    if (json_get(seen, id.data))
        return fail(err, "its 'id' is used twice");
    json_put_bool(seen, id.data, true);
    if (!json_get(one, "user"))
        return fail(err, "it needs the text of a 'user' message");
    for (size_t i = 0; i < json_length(tools); i++) {
        span name = json_text(json_at(tools, i));
        json_object *declared = json_get(json_get(s->root, "tools"), name.data);
        if (!declared)
            return fail(err, "the suite has no tool '%.*s'", SPAN_ARGS(name));
        if (!check_members(declared, TOOL_RULES, err) ||
            !validator_check_schema(json_get(declared, "parameters"), err))
            return fail(err, "the tool '%.*s': %s", SPAN_ARGS(name), err->message);
    }
    return check_turns(json_get(one, "then"), err) && check_expectation(json_get(one, "expect"), tools, err);
}

bool suite_check(const suite *s, error *err)
{
    if (json_length(s->cases) == 0)
        return fail(err, "'cases' must be an array of at least one");
    if (json_get(s->root, "system") && !is_string(json_get(s->root, "system")))
        return fail(err, "'system' must be text");
    json_object *seen = json_new_object();
    size_t i = 0;
    while (i < json_length(s->cases) && check_case(s, json_at(s->cases, i), seen, err))
        i++;
    json_object_put(seen);
    span id = json_text(json_get(json_at(s->cases, i), "id"));
    if (i < json_length(s->cases) && id.size)
        error_set(err, "%s (in the case '%.*s')", err->message, SPAN_ARGS(id));
    return i == json_length(s->cases) || fail(err, "cases[%zu]: %s", i, err->message);
}
