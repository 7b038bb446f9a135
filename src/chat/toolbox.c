/* toolbox.c - an array of tools with an index by name, and the text that shows a tool in a message. */
#include "chat/toolbox.h"

#include <assert.h>

static digest key_of(span name)
{
    return digest_text((digest){0}, span_trim(name));
}

offered_tool *toolbox_find(const toolbox *t, span name)
{
    int index = table_get(&t->by_name, key_of(name));
    return index == NOT_IN_TABLE ? NULL : toolbox_at(t, index);
}

offered_tool *toolbox_add(toolbox *t, offered_tool tool)
{
    offered_tool *known = toolbox_find(t, tool_name(tool.definition));
    if (known) {
        tool.is_shown = known->is_shown && json_object_equal(known->definition, tool.definition);
        json_object_put(known->definition);
        *known = tool;
        return known;
    }
    int index = toolbox_count(t);
    buffer_append(&t->tools, &tool, sizeof tool);
    if (t->tools.failed) {
        json_object_put(tool.definition);
        return NULL;
    }
    return table_put(&t->by_name, key_of(tool_name(tool.definition)), index) ? toolbox_at(t, index) : NULL;
}

void toolbox_free(toolbox *t)
{
    for (int i = 0; i < toolbox_count(t); i++)
        json_object_put(toolbox_at(t, i)->definition);
    buffer_free(&t->tools);
    table_free(&t->by_name);
    json_object_put(t->listed);
    *t = (toolbox){0};
}

void toolbox_list(toolbox *t, offered_tool *tool)
{
    if (!tool)
        return;
    if (!t->listed)
        t->listed = json_new_array();
    json_push(t->listed, json_object_get(tool->definition));
    tool->is_shown = true;
}

void toolbox_list_withdrawn(toolbox *t, json_object *definitions)
{
    assert(!t->listed);
    t->listed = definitions;
    for (size_t i = 0; i < json_length(definitions); i++) {
        json_object *one = json_at(definitions, i);
        if (!toolbox_find(t, tool_name(one))) /* their schemas still say what the history's calls mean */
            toolbox_add(t, (offered_tool){json_object_get(one), .is_shown = true, .is_withdrawn = true});
    }
}

/* The tags are those of the header, which the model was trained on. */
void tool_load(offered_tool *tool, buffer *text)
{
    if (tool->is_shown) {
        buffer_printf(text, "[The tool %.*s is available, as defined above.]",
                      SPAN_ARGS(tool_name(tool->definition)));
    } else {
        buffer_puts(text, "<available_tools>\n");
        json_write(text, tool->definition);
        buffer_puts(text, "\n</available_tools>");
    }
    tool->is_shown = true;
    tool->is_withdrawn = false;
}

void toolbox_leave_out(toolbox *t, span hosted_type)
{
    if (!t->hosted.size)
        t->hosted = hosted_type;
}

json_object *tool_definition(span name)
{
    json_object *definition = json_new_object();
    json_put_string(definition, "type", "function");
    json_put_text(json_put_object(definition, "function"), "name", name);
    return definition;
}

span tool_name(json_object *definition)
{
    return json_text(json_get(json_get(definition, "function"), "name"));
}

json_object *tool_schema(json_object *definition)
{
    return json_get(json_get(definition, "function"), "parameters");
}

json_object *tool_named(json_object *definitions, span name)
{
    for (size_t i = 0; i < json_length(definitions); i++)
        if (span_equal(tool_name(json_at(definitions, i)), name))
            return json_at(definitions, i);
    return NULL;
}
