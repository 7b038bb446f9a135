/* A model's output. It must parse alike in one piece and byte by byte, a strict call that is returned must
 * fit its schema, and the mask must be able to follow it. */
#include "base/numbers.h"
#include "fuzz.h"

/* f is not strict, and g is. */
static const char TOOLS[] =
    "[{\"function\": {\"name\": \"f\", \"parameters\": {\"properties\": {\"s\": {\"type\": \"string\"},"
    "\"n\": {\"type\": \"integer\"}, \"b\": {\"type\": [\"boolean\", \"null\"]}, \"o\": {\"type\": "
    "\"object\"},"
    "\"u\": {\"anyOf\": [{\"type\": \"string\"}, {\"type\": \"array\"}]}}}}},"
    "{\"function\": {\"name\": \"g\", \"strict\": true, \"parameters\": {\"required\": [\"s\"], "
    "\"properties\": {"
    "\"s\": {\"type\": \"string\", \"minLength\": 1}, \"n\": {\"type\": \"integer\", \"maximum\": 9},"
    "\"o\": {\"type\": \"array\", \"uniqueItems\": true}}}}}]";

static finish_reason parse(const parser_options *options, span text, size_t piece, bool ended,
                           transcript *said)
{
    parser p;
    bool goes_on = true;
    parser_init(&p, options, (reply_sink){fuzz_record, said});
    for (size_t at = 0; goes_on && at < text.size; at += piece)
        goes_on = parser_feed(&p, (span){text.data + at, min_size(piece, text.size - at)});
    finish_reason finish = parser_finish(&p, ended || !goes_on);
    parser_free(&p);
    return finish;
}

static void check_strict_call(const block *call)
{
    json_object *arguments;
    if (!span_is(buffer_span(&call->name), "g") ||
        !json_parse(buffer_span(&call->text), &arguments, &(error){0}))
        return;
    REQUIRE(json_text(json_get(arguments, "s")).size > 0);
    REQUIRE(json_object_get_double(json_get(arguments, "n")) <= 9);
    json_object_put(arguments);
}

static void follow_with_mask(const parser_options *options, span text, size_t piece)
{
    const token_order *order = &fuzz_chat()->token_order;
    constraint c;
    constraint_init(&c, options->rules, order, options->loose, options->thinking, options->before);
    for (size_t at = 0; at < text.size; at += piece) {
        int first = order->vocabulary->byte_tokens[(unsigned char)text.data[at]];
        bool is_allowed = constraint_allows(&c, first);
        if (at % 64 == 0)
            constraint_allows(&c, order->vocabulary->ends[0]);
        bool is_taken = constraint_take(&c, (span){text.data + at, min_size(piece, text.size - at)});
        REQUIRE(piece > 1 || is_taken == is_allowed);
    }
    constraint_free(&c);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    span input = {(const char *)data, size};
    int mode = fuzz_take_mode(&input, 256);
    json_object *tools, *anything = json_new_bool(true);
    toolbox offered = {0};
    reply_rules rules;
    reply_demands demands = {.calls = mode & 64 ? CALLS_REQUIRED : CALLS_AUTO,
                             .one_call = mode & 128,
                             .schema = mode & 16 ? anything : NULL};
    error err;
    REQUIRE(json_parse(span_of(TOOLS), &tools, &err) && read_chat_tools(&offered, tools, &err) &&
            rules_make(&rules, &demands, &offered, &err));
    parser_options options = {&rules,
                              .thinking = mode & 1,
                              .loose = mode & 2,
                              .before = span_of(mode & 8 ? "So" : ""),
                              .stops = {span_of("STOP"), span_of("é\n")},
                              .stop_count = mode & 4 ? 2 : 0};
    transcript whole = {0}, split = {0};
    finish_reason finish = parse(&options, input, size, !(mode & 32), &whole);
    REQUIRE(parse(&options, input, 1, !(mode & 32), &split) == finish);
    REQUIRE(transcript_length(&whole) == transcript_length(&split));
    for (int i = 0; i < transcript_length(&whole); i++) {
        const block *a = transcript_at(&whole, i), *b = transcript_at(&split, i);
        REQUIRE(a->kind == b->kind && span_equal(buffer_span(&a->name), buffer_span(&b->name)));
        REQUIRE(span_equal(buffer_span(&a->text), buffer_span(&b->text)));
        check_strict_call(a);
    }
    fuzz_check_transcript(&whole, finish);
    follow_with_mask(&options, input, size % 2 ? 1 : 1 + size % 23);
    transcript_free(&whole);
    transcript_free(&split);
    rules_free(&rules);
    json_object_put(tools);
    json_object_put(anything);
    toolbox_free(&offered);
    return 0;
}
