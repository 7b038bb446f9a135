#include "chat/guards.h"

#include "base/numbers.h"

#include <assert.h>

/* NAMES[i] is the name of the guard 1 << i. */
static const char *const NAMES[] = {
    "short-reply",       "answer-room", "thinking-budget", "thinking-loop", "empty-answer", "tool-loop",
    "restore-reasoning", "repetition",  "restore-tools",   "unwanted-call", "schema"};
static_assert(GUARD_SCHEMA == 1 << (COUNT_OF(NAMES) - 1), "each guard has a name");

static bool has_guard(guard_set set, int index)
{
    return set >> index & 1;
}

bool guards_named(span name, guard_set *out, error *err)
{
    *out = span_is(name, "all") ? ALL_GUARDS : 0;
    for (int i = 0; i < COUNT_OF(NAMES); i++)
        if (has_guard(ALL_GUARDS, i) && span_is(name, NAMES[i]))
            *out = 1u << i;
    if (*out)
        return true;
    error_set(err, "there is no guard '%.*s' to turn on or off; choose all", SPAN_ARGS(name));
    for (int i = 0; i < COUNT_OF(NAMES); i++)
        if (has_guard(ALL_GUARDS, i))
            error_set(err, "%s, %s", err->message, NAMES[i]);
    return false;
}

json_object *guards_to_json(guard_set set)
{
    json_object *names = json_new_array();
    for (int i = 0; i < COUNT_OF(NAMES); i++)
        if (has_guard(set, i))
            json_push(names, json_new_string(NAMES[i]));
    return names;
}

void guards_describe(buffer *out, guard_set set)
{
    const char *separator = "; guards: ";
    for (int i = 0; i < COUNT_OF(NAMES); i++)
        if (has_guard(set, i)) {
            buffer_printf(out, "%s%s", separator, NAMES[i]);
            separator = ", ";
        }
}

/* A quarter of the cap. But a call needs a few hundred tokens, so a small cap gives up to half; and a file
 * seldom needs more than some thousands. */
int guard_answer_room(int cap)
{
    return min_int(max_int(cap / 4, min_int(cap / 2, 256)), 8192);
}
