/* value.c - the kind and the digest of a whole json-c value. */
#include "chat/schema/value.h"

value_kind value_kind_of(json_object *value)
{
    switch (json_object_get_type(value)) {
    case json_type_null: return KIND_NULL;
    case json_type_boolean: return json_object_get_boolean(value) ? KIND_TRUE : KIND_FALSE;
    case json_type_string: return KIND_STRING;
    case json_type_array: return KIND_ARRAY;
    case json_type_object: return KIND_OBJECT;
    default: return KIND_NUMBER;
    }
}

static digest number_digest(json_object *value)
{
    decimal number;
    return decimal_of_json(&number, value) ? decimal_digest(&number) : kind_digest(KIND_NUMBER);
}

digest value_digest(json_object *value)
{
    value_kind kind = value_kind_of(value);
    digest whole = kind_digest(kind);
    if (kind == KIND_NUMBER)
        return number_digest(value);
    if (kind == KIND_STRING)
        return string_digest(json_text(value));
    for (size_t i = 0; i < json_length(value); i++)
        whole = digest_with_item(whole, value_digest(json_at(value, i)));
    struct json_object_iter member;
    if (kind == KIND_OBJECT)
        json_object_object_foreachC(value, member)
        {
            whole = digest_with_member(whole, string_digest(span_of(member.key)), value_digest(member.val));
        }
    return whole;
}
