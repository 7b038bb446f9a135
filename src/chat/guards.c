#include "chat/guards.h"

#include "base/numbers.h"

static const char *const NAMES[] = {
    "short-reply",       "answer-room", "thinking-budget", "thinking-loop", "empty-answer", "tool-loop",
    "restore-reasoning", "repetition",  "restore-tools",   "unwanted-call", "schema"};

bool guards_named(span name, guard_set *out, error *err)
{
    *out = span_is(name, "all") ? ALL_GUARDS : 0;
    for (int i = 0; ALL_GUARDS >> i; i++)
        *out |= span_is(name, NAMES[i]) ? 1u << i : 0;
    if (*out)
        return true;
    error_set(err, "there is no guard '%.*s' to turn on or off; choose all", SPAN_ARGS(name));
    for (int i = 0; ALL_GUARDS >> i; i++)
        error_set(err, "%s, %s", err->message, NAMES[i]);
    return false;
}

json_object *guards_to_json(guard_set set)
{
    json_object *names = json_new_array();
    for (int i = 0; i < COUNT_OF(NAMES); i++)
        if (set >> i & 1)
            json_push(names, json_new_string(NAMES[i]));
    return names;
}

void guards_describe(buffer *out, guard_set set)
{
    for (int i = 0; i < COUNT_OF(NAMES); i++)
        if (set >> i & 1)
            buffer_printf(out, "%s %s", set & ((1u << i) - 1) ? "," : "; guards:", NAMES[i]);
}

/* A quarter; but a call needs a few hundred tokens, and a file seldom more than some thousands. */
int guard_answer_room(int cap)
{
    return min_int(max_int(cap / 4, min_int(cap / 2, 256)), 8192);
}
