#include "chat/markup/markup.h"

#include <ctype.h>

const declared_tool *markup_tool_named(const markup_options *o, span name)
{
    for (int i = 0; i < o->tool_count; i++)
        if (span_equal(o->tools[i].name, name))
            return &o->tools[i];
    return NULL;
}

bool markup_can_be_key(span name)
{
    return name.size <= LONGEST_NAME && !span_contains(name, "<");
}

bool is_name_byte(int byte)
{
    return byte >= 0x80 || (byte > 0 && (isalnum(byte) || strchr("_-.:/$@", byte)));
}
