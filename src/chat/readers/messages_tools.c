/* messages_tools.c - the tools of Anthropic's Messages, each as a function for the model.
 *
 * A tool is the client's own, with a schema; or built in, so that the request gives only its type and
 * BUILT_IN has the schema; or hosted, and left out. messages.h declares these. */
#include "base/numbers.h"
#include "chat/readers/messages.h"

/* The types of the tools that Anthropic would run itself. */
static const char HOSTED[] =
    "web_search web_fetch code_execution advisor mcp_toolset tool_search_tool_regex tool_search_tool_bm25";

/* clang-format off */
#define FILE_PARAMETERS \
    "\"path\": {\"type\": \"string\"}," \
    "\"view_range\": {\"type\": \"array\", \"items\": {\"type\": \"integer\"}," \
    " \"description\": \"For view: the first and last line, counted from 1; -1 is the end\"}," \
    "\"file_text\": {\"type\": \"string\", \"description\": \"For create\"}," \
    "\"old_str\": {\"type\": \"string\", \"description\": \"For str_replace: text that the file has exactly once\"}," \
    "\"insert_line\": {\"type\": \"integer\", \"description\": \"For insert: the line to insert after, or 0\"},"

#define EDITOR(NEW_TEXT_PARAMETERS) \
    "{\"description\": \"Views a file or a folder, and creates and edits files.\"," \
    "\"parameters\": {\"type\": \"object\", \"properties\": {" \
    "\"command\": {\"type\": \"string\", \"enum\": [\"view\", \"create\", \"str_replace\", \"insert\"]}," \
    FILE_PARAMETERS NEW_TEXT_PARAMETERS "}, \"required\": [\"command\", \"path\"]}}"

/* Anthropic's models know these by heart, and the client runs them. The last row that fits is taken. */
static const struct {
    const char *types, *function;
} BUILT_IN[] = {
    {"bash",
     "{\"description\": \"Runs a command in a bash session, which keeps its state between calls.\","
     "\"parameters\": {\"type\": \"object\", \"properties\": {\"command\": {\"type\": \"string\"},"
     "\"restart\": {\"type\": \"boolean\", \"description\": \"Starts a new session, in place of a command\"}}}}"},
    {"text_editor", EDITOR(
     "\"new_str\": {\"type\": \"string\", \"description\": \"For str_replace\"},"
     "\"insert_text\": {\"type\": \"string\", \"description\": \"For insert\"}")},
    {"text_editor_20241022 text_editor_20250124 text_editor_20250429", EDITOR(
     "\"new_str\": {\"type\": \"string\", \"description\": \"For str_replace and insert\"}")},
    {"memory",
     "{\"description\": \"Keeps notes between conversations, as files under /memories. View that folder before a task.\","
     "\"parameters\": {\"type\": \"object\", \"properties\": {"
     "\"command\": {\"type\": \"string\", \"enum\": [\"view\", \"create\", \"str_replace\", \"insert\", \"delete\", \"rename\"]},"
     FILE_PARAMETERS
     "\"new_str\": {\"type\": \"string\", \"description\": \"For str_replace\"},"
     "\"insert_text\": {\"type\": \"string\", \"description\": \"For insert\"},"
     "\"old_path\": {\"type\": \"string\", \"description\": \"For rename\"},"
     "\"new_path\": {\"type\": \"string\", \"description\": \"For rename\"}},"
     "\"required\": [\"command\"]}}"},
};
/* clang-format on */

static bool is_hosted(json_object *tool)
{
    return !json_get(tool, "input_schema") && is_version_of(type_of(tool), HOSTED);
}

static bool is_deferred(json_object *tool)
{
    return json_object_get_boolean(json_get(tool, "defer_loading"));
}

static json_object *own_definition(json_object *tool)
{
    json_object *definition = tool_definition(text_in(tool, "name")),
                *function = json_get(definition, "function");
    json_share(function, "description", tool, "description");
    json_share(function, "parameters", tool, "input_schema");
    return definition;
}

/* Adds a tool to the toolbox without showing it. *out is that tool, or NULL for a hosted one. */
static bool offer(toolbox *t, json_object *tool, offered_tool **out, error *err)
{
    span type = type_of(tool), name = text_in(tool, "name");
    bool is_own = json_get(tool, "input_schema") || !type.size || span_is(type, "custom");
    const char *built_in = NULL;
    *out = NULL;
    if (is_hosted(tool)) {
        toolbox_leave_out(t, type);
        return true;
    }
    for (int i = 0; i < COUNT_OF(BUILT_IN); i++)
        if (is_version_of(type, BUILT_IN[i].types))
            built_in = BUILT_IN[i].function;
    if (!is_own && !built_in)
        return fail(err, "a tool of the type '%.*s' is not supported", SPAN_ARGS(type));
    if (!name.size)
        return fail(err, "the tool has no 'name'");
    if (!count_tool(t, !is_own, err))
        return false;
    json_object *definition = is_own ? own_definition(tool) : built_in_definition(name, built_in);
    json_share(json_get(definition, "function"), "strict", tool, "strict");
    json_share(json_get(definition, "function"), "input_examples", tool, "input_examples");
    *out = toolbox_add(t, (offered_tool){.definition = definition});
    return *out || out_of_memory(err);
}

/* A deferred tool is loaded by the result of some other tool. If that is Anthropic's own search, which is
 * left out, or if there is no other, the model could never get it. It is then listed like any. */
static bool can_defer(json_object *tools)
{
    bool has_other = false;
    for (size_t i = 0; i < json_length(tools); i++) {
        json_object *tool = json_at(tools, i);
        if (is_hosted(tool) && span_starts_with(type_of(tool), span_of("tool_search")))
            return false;
        has_other |= !is_hosted(tool) && !is_deferred(tool);
    }
    return has_other;
}

bool declare_messages_tools(toolbox *t, json_object *body, error *err)
{
    json_object *tools = NULL;
    if (!field_of_type(body, "tools", json_type_array, &tools, err))
        return false;
    if (json_length(json_get(body, "mcp_servers")))
        toolbox_leave_out(t, span_of("mcp_servers"));
    bool defers = can_defer(tools);
    for (size_t i = 0; i < json_length(tools); i++) {
        offered_tool *added;
        if (!offer(t, json_at(tools, i), &added, err))
            return fail_at(err, "tools", i);
        if (!defers || !is_deferred(json_at(tools, i)))
            toolbox_list(t, added);
    }
    return true;
}

static void note_absence(message *m, span name)
{
    buffer_printf(message_next_part(m, "\n"), "[The tool %.*s is no longer available.]", SPAN_ARGS(name));
}

/* A tool can leave "tools" while its reference stays in the history, so that does not fail the request. */
static void load_named(toolbox *t, span name, message *m)
{
    offered_tool *tool = toolbox_find(t, name);
    if (tool)
        tool_load(tool, message_next_part(m, "\n"));
    else
        note_absence(m, name);
}

/* Accepts a reference to the tools of an MCP server that Anthropic would connect to, which is then left out.
 * Any other type fails. */
static bool is_hosted_reference(json_object *tool, error *err)
{
    return is_one_of(type_of(tool), "mcp_tool_reference mcp_toolset_reference") ||
           fail(err, "a 'tool' of the type '%.*s' is not supported", SPAN_ARGS(type_of(tool)));
}

bool load_messages_tool(toolbox *t, json_object *part, message *m, error *err)
{
    json_object *tool = json_get(part, "tool");
    offered_tool *added = NULL;
    if (has_type(part, "tool_reference"))
        load_named(t, text_in(part, "tool_name"), m);
    else if (has_type(tool, "tool_reference"))
        load_named(t, text_in(tool, "name"), m);
    else if (!has_type(tool, "tool_definition"))
        return is_hosted_reference(tool, err);
    else if (!offer(t, json_get(tool, "definition"), &added, err))
        return fail_in(err, "tool.definition");
    if (added)
        tool_load(added, message_next_part(m, "\n"));
    return true;
}

bool withdraw_messages_tool(toolbox *t, json_object *part, message *m, error *err)
{
    json_object *tool = json_get(part, "tool");
    if (!has_type(tool, "tool_reference"))
        return is_hosted_reference(tool, err);
    offered_tool *known = toolbox_find(t, text_in(tool, "name"));
    if (known)
        known->is_withdrawn = true;
    note_absence(m, text_in(tool, "name"));
    return true;
}

bool read_messages_choice(reply_demands *d, json_object *body, error *err)
{
    json_object *choice = NULL;
    if (!field_of_type(body, "tool_choice", json_type_object, &choice, err))
        return false;
    if (!field_bool(choice, "disable_parallel_tool_use", &d->one_call, err))
        return fail_in(err, "tool_choice");
    if (has_type(choice, "tool") && text_in(choice, "name").size) {
        demands_force_tool(d, text_in(choice, "name"));
        return true;
    }
    return read_call_mode(d, json_get(choice, "type"), err) ||
           fail(err, "'tool_choice' must have the type auto, any or none, or the type tool and a 'name'");
}
