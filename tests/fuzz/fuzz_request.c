/* A request's body, in each protocol. What is accepted is also answered. */
#include "fuzz.h"

enum { CHAT, MESSAGES, RESPONSES, COMPLETION, PROTOCOLS };

static request_reader *const READERS[] = {
    [CHAT] = read_chat_request, [MESSAGES] = read_messages_request, [RESPONSES] = read_responses_request};

/* The index of the turn's one call with this id, or -1. */
static int call_with_id(const message *turn, span id)
{
    int found = -1;
    for (int i = 0; i < call_count(turn); i++) {
        for (int earlier = 0; earlier < i; earlier++)
            if (span_equal(call_at(turn, i)->id, call_at(turn, earlier)->id))
                return -1;
        if (!call_at(turn, i)->id.size)
            return -1;
        found = span_equal(call_at(turn, i)->id, id) ? i : found;
    }
    return found;
}

static void check_order_of_results(const conversation *c)
{
    const message *turn = NULL;
    int last = 0;
    for (size_t i = 0; i < c->count; i++) {
        const message *m = &c->messages[i];
        if (m->role == ROLE_ASSISTANT) {
            turn = m;
            last = 0;
        }
        int call = turn && m->role == ROLE_TOOL ? call_with_id(turn, m->answers) : -1;
        REQUIRE(call < 0 || call >= last);
        last = call < 0 ? last : call;
    }
}

/* No call gets past the client's choice. */
static void check_calls(const request *r, const transcript *said)
{
    for (int i = 0; i < transcript_length(said); i++) {
        const block *b = transcript_at(said, i);
        const offered_tool *tool = toolbox_find(&r->conversation.tools, buffer_span(&b->name));
        REQUIRE(b->kind != REPLY_CALL || r->demands.calls != CALLS_NONE);
        REQUIRE(b->kind != REPLY_CALL || !tool || !tool->is_withdrawn);
    }
}

static void answer(json_object *body, int protocol, uint64_t seed)
{
    error err = {""};
    const chat *c = fuzz_chat();
    request r = {0};
    transcript said = {0};
    if ((protocol == COMPLETION
             ? chat_prepare_raw(c, KEYLESS_TENANT, &r, body, json_get(body, "prompt"), &err)
             : chat_prepare_for(c, KEYLESS_TENANT, &r, body, READERS[protocol], &err)) &&
        chat_fits(c, &r, &err)) {
        check_order_of_results(&r.conversation);
        fuzz_reply(&r, seed, &said, &(finish_reason){0});
        check_calls(&r, &said);
    } else {
        REQUIRE(err.message[0] && !strchr(err.message, '\n'));
    }
    transcript_free(&said);
    request_free(&r);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    span input = {(const char *)data, size};
    int protocol = fuzz_take_mode(&input, PROTOCOLS);
    json_object *body;
    if (json_parse(input, &body, &(error){0}) && json_object_is_type(body, json_type_object))
        answer(body, protocol, size);
    json_object_put(body);
    return 0;
}
