#include "chat/fingerprint.h"

digest fingerprint_json(digest before, json_object *value)
{
    json_type type = json_object_get_type(value);
    digest own = digest_number(before, type == json_type_int ? json_type_double : type), sum = {0};
    if (type == json_type_string)
        return digest_text(own, json_text(value));
    if (type == json_type_array) {
        for (size_t i = 0; i < json_length(value); i++)
            own = fingerprint_json(own, json_at(value, i));
        return digest_number(own, (double)json_length(value));
    }
    if (type != json_type_object)
        return digest_number(own, json_object_get_double(value) + 0.0);
    struct json_object_iter member;
    json_object_object_foreachC(value, member)
    {
        digest one = fingerprint_json(digest_text((digest){0}, span_of(member.key)), member.val);
        sum = (digest){sum.high + one.high, sum.low + one.low};
    }
    return digest_after(own, &sum, sizeof sum);
}

digest fingerprint_turn(span content, json_object *calls)
{
    digest said = digest_text((digest){0}, span_trim(content));
    for (size_t i = 0; i < json_length(calls); i++)
        said = fingerprint_json(fingerprint_json(said, json_get(json_at(calls, i), "name")),
                                json_get(json_at(calls, i), "arguments"));
    return said;
}
