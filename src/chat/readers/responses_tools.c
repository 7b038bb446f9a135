/* responses_tools.c - the tools of OpenAI's Responses, each as a function for the model.
 *
 * A custom tool takes its free text as one argument, a built-in one gets its schema from BUILT_IN, and a
 * namespace becomes a prefix of its tools' names. Each keeps its kind and its own name, so that the server
 * can turn a call back into the client's form. responses.h declares these. */
#include "base/numbers.h"
#include "chat/readers/responses.h"

/* clang-format off */
/* The parameters are the members of the "action" or "operation" in a call's item. */
static const struct {
    const char *type;
    tool_kind kind;
    const char *function;
} BUILT_IN[] = {
    {"tool_search", TOOL_SEARCH,
     "{\"description\": \"Finds more tools, which can then be called.\", \"parameters\": {\"type\": \"object\","
     "\"properties\": {\"query\": {\"type\": \"string\"}}, \"required\": [\"query\"]}}"},
    {"shell", TOOL_SHELL,
     "{\"description\": \"Runs shell commands, and returns the output and exit code of each.\","
     "\"parameters\": {\"type\": \"object\", \"properties\": {"
     "\"commands\": {\"type\": \"array\", \"items\": {\"type\": \"string\"}, \"description\": \"Whole command lines\"},"
     "\"timeout_ms\": {\"type\": \"integer\"}, \"max_output_length\": {\"type\": \"integer\"}},"
     "\"required\": [\"commands\"]}}"},
    {"local_shell", TOOL_LOCAL_SHELL,
     "{\"description\": \"Runs a program, and returns its output.\", \"parameters\": {\"type\": \"object\", \"properties\": {"
     "\"command\": {\"type\": \"array\", \"items\": {\"type\": \"string\"}, \"description\": \"The program and its arguments\"},"
     "\"working_directory\": {\"type\": \"string\"}, \"timeout_ms\": {\"type\": \"integer\"},"
     "\"env\": {\"type\": \"object\", \"additionalProperties\": {\"type\": \"string\"}, \"default\": {}}},"
     "\"required\": [\"command\"]}}"},
    {"apply_patch", TOOL_APPLY_PATCH,
     "{\"description\": \"Creates, changes or deletes one file.\", \"parameters\": {\"type\": \"object\", \"properties\": {"
     "\"type\": {\"type\": \"string\", \"enum\": [\"create_file\", \"update_file\", \"delete_file\"]},"
     "\"path\": {\"type\": \"string\"},"
     "\"diff\": {\"type\": \"string\", \"description\": \"For create_file, each line of the file after a +. For update_file,"
     " hunks that start with a line @@, in which each line starts with a space (context), - or +. No file headers"
     " or line numbers.\"}},"
     "\"required\": [\"type\", \"path\"]}}"},
};
/* clang-format on */

/* Where a list's tools go. */
typedef struct {
    toolbox *tools;
    message *loader;      /* the message that shows them, or NULL for the header */
    bool can_search;      /* the client runs a tool search, so a deferred tool may stay out of the header */
    json_object *space;   /* the namespace that is being read, or NULL */
    bool describes_space; /* the namespace has a description, which no tool has shown yet */
} tool_reading;

/* "functions" is the namespace of tools that have none. */
void flat_name(buffer *out, span space, span name)
{
    if (space.size && !span_is(space, "functions")) {
        buffer_add(out, space);
        buffer_puts(out, span_ends_with(space, span_of("_")) ? "" : "__");
    }
    buffer_add(out, name);
}

bool is_hosted_by_openai(json_object *tool)
{
    json_object *environment = json_get(tool, "environment");
    if (has_type(tool, "shell"))
        return environment && !has_type(environment, "local");
    if (has_type(tool, "tool_search") || has_type(tool, "video_read"))
        return !span_is(text_in(tool, "execution"), "client");
    return is_version_of(type_of(tool), "web_search web_search_preview file_search code_interpreter "
                                        "image_generation mcp programmatic_tool_calling clock");
}

/* Gives a custom tool its one parameter. Its grammar is only described to the model, and is not enforced. */
static void describe_custom(json_object *function, json_object *tool)
{
    span grammar = text_in(json_get(tool, "format"), "definition");
    buffer description = {0};
    buffer_puts(&description, "The tool's whole input, as plain text");
    buffer_puts(&description, grammar.size ? " in this grammar:\n" : "");
    buffer_add(&description, grammar);
    json_object *parameters = json_put_object(function, "parameters");
    json_put_string(parameters, "type", "object");
    json_object *input = json_put_object(json_put_object(parameters, "properties"), CUSTOM_INPUT);
    json_put_string(input, "type", "string");
    json_put_text(input, "description", buffer_span(&description));
    json_push(json_put_array(parameters, "required"), json_new_string(CUSTOM_INPUT));
    buffer_free(&description);
}

/* Completes a definition from the client's object, `given`, and adds the tool. Takes ownership of
 * the definition. */
static bool offer(tool_reading *reading, offered_tool made, json_object *given, error *err)
{
    json_object *function = json_get(made.definition, "function");
    bool is_hidden =
        !reading->loader && reading->can_search && json_object_get_boolean(json_get(given, "defer_loading"));
    json_share(function, "description", given, "description");
    if (made.kind == TOOL_CUSTOM)
        describe_custom(function, given);
    else
        json_share(function, "parameters", given, "parameters");
    if (made.kind == TOOL_SHELL) /* folders of instructions, for the model to read with it */
        json_share(function, "skills", json_get(given, "environment"), "skills");
    if (json_object_get_boolean(json_get(given, "strict")))
        json_put_bool(function, "strict", true);
    if (reading->describes_space && !is_hidden) { /* once, with the first of its tools */
        json_share(function, "namespace_description", reading->space, "description");
        reading->describes_space = false;
    }
    const offered_tool *known = toolbox_find(reading->tools, tool_name(made.definition));
    if (known && (known->kind != made.kind || !span_equal(known->own_name, made.own_name))) {
        json_object_put(made.definition);
        return fail(err, "two different tools would both be called '%.*s'",
                    SPAN_ARGS(tool_name(known->definition)));
    }
    offered_tool *added = toolbox_add(reading->tools, made);
    if (added && reading->loader)
        tool_load(added, message_next_part(reading->loader, "\n"));
    else if (added && !is_hidden && !added->is_shown)
        toolbox_list(reading->tools, added);
    return true;
}

static bool read_function(tool_reading *reading, json_object *given, error *err)
{
    offered_tool made = {.kind = has_type(given, "custom") ? TOOL_CUSTOM : TOOL_FUNCTION,
                         .own_name = text_in(given, "name"),
                         .space = text_in(reading->space, "name")};
    if (!made.own_name.size)
        return fail(err, "the tool has no 'name'");
    buffer name = {0};
    flat_name(&name, made.space, made.own_name);
    made.definition = tool_definition(buffer_span(&name));
    buffer_free(&name);
    return offer(reading, made, given, err);
}

static bool read_tools(tool_reading reading, json_object *holder, error *err);

static bool read_tool(tool_reading *reading, json_object *given, error *err)
{
    span type = type_of(given);
    if (is_one_of(type, "function custom"))
        return count_tool(reading->tools, false, err) && read_function(reading, given, err);
    if (span_is(type, "namespace") && !reading->space) {
        if (text_in(given, "name").size > LONGEST_NAME) /* each of its tools repeats it */
            return fail(err, "a namespace's 'name' can have at most %d bytes", LONGEST_NAME);
        bool is_described = text_in(given, "description").size > 0;
        return read_tools(
            (tool_reading){reading->tools, reading->loader, reading->can_search, given, is_described}, given,
            err);
    }
    if (is_hosted_by_openai(given)) {
        toolbox_leave_out(reading->tools, type);
        return true;
    }
    for (int i = 0; i < COUNT_OF(BUILT_IN); i++)
        if (span_is(type, BUILT_IN[i].type))
            return count_tool(reading->tools, true, err) &&
                   offer(reading,
                         (offered_tool){built_in_definition(type, BUILT_IN[i].function), BUILT_IN[i].kind,
                                        type},
                         given, err);
    return fail(err, "a tool of the type '%.*s' is not supported here", SPAN_ARGS(type));
}

static bool read_tools(tool_reading reading, json_object *holder, error *err)
{
    json_object *tools = NULL;
    if (!field_of_type(holder, "tools", json_type_array, &tools, err))
        return false;
    for (size_t i = 0; i < json_length(tools); i++)
        if (!read_tool(&reading, json_at(tools, i), err))
            return fail_at(err, "tools", i);
    return true;
}

/* A hosted search is left out, so with that the deferred tools are listed like any. */
bool declare_responses_tools(toolbox *t, json_object *holder, error *err)
{
    json_object *tools = json_get(holder, "tools");
    const offered_tool *search = toolbox_find(t, span_of("tool_search"));
    bool can_search = search && search->kind == TOOL_SEARCH;
    for (size_t i = 0; i < json_length(tools); i++)
        can_search |= has_type(json_at(tools, i), "tool_search") && !is_hosted_by_openai(json_at(tools, i));
    return read_tools((tool_reading){.tools = t, .can_search = can_search}, holder, err);
}

bool load_responses_tools(toolbox *t, json_object *holder, message *m, error *err)
{
    return read_tools((tool_reading){.tools = t, .loader = m}, holder, err);
}

/* Appends the model's name for the tool that a choice names. A built-in tool, or a hosted one, goes by
 * its type. */
static void name_choice(buffer *out, json_object *choice)
{
    if (is_one_of(type_of(choice), "function custom") || !type_of(choice).size)
        flat_name(out, text_in(choice, "namespace"), text_in(choice, "name"));
    else
        buffer_add(out, type_of(choice));
}

bool read_responses_choice(reply_demands *d, json_object *choice, error *err)
{
    json_object *listed = json_get(choice, "tools");
    buffer name = {0};
    if (has_type(choice, "allowed_tools")) {
        d->is_limited = listed != NULL;
        for (size_t i = 0; i < json_length(listed); i++) {
            name_choice(&name, json_at(listed, i));
            demands_allow_tool(d, buffer_span(&name));
            buffer_free(&name);
        }
        return read_call_mode(d, json_get(choice, "mode"), err);
    }
    name_choice(&name, choice);
    bool is_named = name.size > 0;
    if (is_named)
        demands_force_tool(d, buffer_span(&name));
    buffer_free(&name);
    return is_named || read_call_mode(d, choice, err);
}
