/* A JSON Schema, for a reply or for a tool that must be called, strict or not. Random logits must then still
 * give JSON, and only a strict tool's schema may be refused. */
#include "fuzz.h"

static json_object *body_with(json_object *schema, bool for_tool, bool strict)
{
    json_object *body;
    REQUIRE(
        json_parse(span_of("{\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}], \"temperature\": 0,"
                           "\"reasoning_effort\": \"none\"}"),
                   &body, &(error){0}));
    if (for_tool) {
        json_object *tool = json_push_object(json_put_array(body, "tools")),
                    *function = json_put_object(tool, "function");
        json_put_string(tool, "type", "function");
        json_put_string(function, "name", "f");
        json_put(function, "parameters", schema);
        json_put_bool(function, "strict", strict);
        json_put_string(body, "tool_choice", "required");
    } else {
        json_object *format = json_put_object(body, "response_format");
        json_put_string(format, "type", "json_schema");
        json_put(format, "schema", schema);
        json_put_bool(format, "strict", strict);
    }
    return body;
}

static void check_document(const transcript *said)
{
    buffer content = {0};
    json_object *document;
    transcript_join(said, REPLY_CONTENT, &content);
    REQUIRE(json_parse(buffer_span(&content), &document, &(error){0}));
    json_object_put(document);
    buffer_free(&content);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    span input = {(const char *)data, size};
    int mode = fuzz_take_mode(&input, 4);
    bool for_tool = mode & 1, strict = !(mode & 2);
    json_object *schema;
    if (!json_parse(input, &schema, &(error){0}))
        return 0;
    json_object *body = body_with(schema, for_tool, strict);
    request r = {0};
    transcript said = {0};
    finish_reason finish;
    error err = {""};
    bool is_taken = chat_prepare(fuzz_chat(), &r, body, &err);
    REQUIRE(is_taken || ((strict || !for_tool) && err.message[0]));
    if (is_taken && chat_fits(fuzz_chat(), &r, &err)) {
        REQUIRE(fuzz_reply(&r, size, &said, &finish));
        if (finish == FINISH_STOP && r.rules.document != NO_SCHEMA)
            check_document(&said);
    }
    transcript_free(&said);
    request_free(&r);
    json_object_put(body);
    return 0;
}
