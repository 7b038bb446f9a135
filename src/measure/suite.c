/* suite.c - opening a suite, and turning a case into a request. */
#include "measure/suite.h"

#include "base/embedded.h"
#include "base/files.h"
#include "measure/record.h"

bool suite_open(suite *s, const char *name, error *err)
{
    span built_in = embedded(path_format("suites/%s.json", name).text);
    *s = (suite){0};
    if (!(built_in.size ? json_parse(built_in, &s->root, err) : json_load(name, &s->root, err)))
        return false;
    s->cases = json_get(s->root, "cases");
    if (!suite_check(s, err))
        return fail(err, "%s: %s", name, err->message);
    buffer text = {0};
    json_write(&text, s->root);
    s->sha256 = sha256_of(buffer_span(&text));
    buffer_free(&text);
    return true;
}

void suite_close(suite *s)
{
    json_object_put(s->root);
}

static json_object *add_message(json_object *messages, const char *speaker, json_object *content)
{
    json_object *added = json_push_object(messages);
    json_put_string(added, "role", speaker);
    json_put(added, "content", json_object_get(content));
    return added;
}

/* Adds one entry of a case's "then": {"call", "arguments", "result"}, which becomes two messages, or
 * {"assistant"} or {"user"}. `index` makes the call's id. */
static void add_turn(json_object *messages, json_object *turn, size_t index)
{
    if (!json_get(turn, "call")) {
        const char *speaker = json_get(turn, "user") ? "user" : "assistant";
        add_message(messages, speaker, json_get(turn, speaker));
        return;
    }
    buffer arguments = {0};
    file_path id = path_format("call_%zu", index);
    json_object *call =
        json_push_object(json_put_array(add_message(messages, "assistant", NULL), "tool_calls"));
    json_put_string(call, "id", id.text);
    json_put_string(call, "type", "function");
    json_object *function = json_put_object(call, "function");
    json_write(&arguments, json_get(turn, "arguments"));
    json_share(function, "name", turn, "call");
    json_put_text(function, "arguments", buffer_span(&arguments));
    json_put_string(add_message(messages, "tool", json_get(turn, "result")), "tool_call_id", id.text);
    buffer_free(&arguments);
}

json_object *suite_request(const suite *s, json_object *one)
{
    json_object *body = json_new_object(), *messages = json_put_array(body, "messages"),
                *names = json_get(one, "tools");
    json_object *system = json_get(json_get(one, "system") ? one : s->root, "system");
    if (system)
        add_message(messages, "system", system);
    add_message(messages, "user", json_get(one, "user"));
    for (size_t i = 0; i < json_length(json_get(one, "then")); i++)
        add_turn(messages, json_at(json_get(one, "then"), i), i);
    json_object *tools = json_length(names) ? json_put_array(body, "tools") : NULL;
    for (size_t i = 0; i < json_length(names); i++) {
        json_object *declared = json_get(json_get(s->root, "tools"), json_text(json_at(names, i)).data),
                    *tool = json_push_object(tools);
        json_put_string(tool, "type", "function");
        json_object *function = json_put_object(tool, "function");
        json_put(function, "name", json_object_get(json_at(names, i)));
        json_share(function, "description", declared, "description");
        json_share(function, "parameters", declared, "parameters");
    }
    if (tools)
        json_put_string(body, "tool_choice", "auto");
    return body;
}
