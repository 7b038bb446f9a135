/* A request's body, in each protocol. What is accepted is also answered. */
#include "fuzz.h"
#include "server/translation.h"

enum { CHAT, MESSAGES, RESPONSES, COMPLETION, PROTOCOLS };

static void answer(json_object *body, int protocol, uint64_t seed)
{
    error err = {""};
    const chat *c = fuzz_chat();
    json_object *origins = json_object_new_object();
    json_object *translated = protocol == MESSAGES    ? translate_messages(body, &err)
                              : protocol == RESPONSES ? translate_responses(body, origins, &err)
                                                      : json_object_get(body);
    request r = {0};
    transcript said = {0};
    if (translated &&
        (protocol == COMPLETION
             ? chat_prepare_raw(c, KEYLESS_TENANT, &r, body, json_get(body, "prompt"), &err)
             : chat_prepare(c, &r, translated, &err)) &&
        chat_fits(c, &r, &err))
        fuzz_reply(&r, seed, &said, &(finish_reason){0});
    else
        REQUIRE(err.message[0] && !strchr(err.message, '\n'));
    transcript_free(&said);
    request_free(&r);
    json_object_put(translated);
    json_object_put(origins);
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
