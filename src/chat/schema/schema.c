/* schema.c - looking things up in a compiled set. compile.c makes one. */
#include "chat/schema/schema.h"

void schema_set_free(schema_set *set)
{
    buffer_free(&set->nodes);
    buffer_free(&set->variants);
    buffer_free(&set->properties);
    buffer_free(&set->classes);
    buffer_free(&set->numbers);
    buffer_free(&set->links);
    buffer_free(&set->text);
    automata_free(&set->automata);
    table_free(&set->known_automata);
}

int schema_find_property(const schema_set *set, const schema_variant *object, span name)
{
    for (int low = 0, high = object->by_name.count; low < high;) {
        int middle = low + (high - low) / 2, index = schema_link(set, object->by_name, middle);
        int order = span_compare(schema_property_name(set, schema_property_at(set, object, index)), name);
        if (order == 0)
            return index;
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return -1;
}

bool string_rule_allows(const schema_set *set, string_rule rule, span text)
{
    int length = 0;
    for (size_t i = 0; i < text.size; i++)
        if ((text.data[i] & 0xc0) != 0x80) /* not a continuation byte */
            length++;
    return length >= rule.shortest && length <= rule.longest &&
           automaton_label_of(&set->automata, rule.automaton, text) != NO_LABEL;
}
