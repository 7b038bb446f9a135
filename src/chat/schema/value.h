/* value.h - digests by which JSON values are compared: numbers by their exact value, objects in any order.
 *
 * The compiler has whole values and the matcher meets them piece by piece, so both build on these steps. They
 * keep no state, and any thread may call them. */
#pragma once

#include "chat/schema/schema.h"

value_kind value_kind_of(json_object *value);

digest value_digest(json_object *value);

/* The digest of null, true or false, or of an empty array or object, to which items or members are then
 * added. */
static inline digest kind_digest(value_kind kind)
{
    return (digest){kind, UINT64_MAX};
}

static inline digest string_digest(span text)
{
    return digest_text(kind_digest(KIND_STRING), text);
}

static inline digest digest_with_item(digest array, digest item)
{
    return digest_after(array, &item, sizeof item);
}

/* A sum, so that the order does not count. */
static inline digest digest_with_member(digest object, digest key, digest value)
{
    digest member = digest_with_item(key, value);
    return (digest){object.high + member.high, object.low + member.low};
}
