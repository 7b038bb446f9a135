/* A model's output. It must parse alike in one piece and byte by byte. */
#include "base/numbers.h"
#include "fuzz.h"

static const char TOOLS[] =
    "[{\"function\": {\"name\": \"f\", \"parameters\": {\"properties\": {\"s\": {\"type\": \"string\"},"
    "\"n\": {\"type\": \"integer\"}, \"b\": {\"type\": [\"boolean\", \"null\"]}, \"o\": {\"type\": "
    "\"object\"},"
    "\"u\": {\"anyOf\": [{\"type\": \"string\"}, {\"type\": \"array\"}]}}}}}]";

static finish_reason parse(const parser_options *options, span text, size_t piece, bool ended,
                           transcript *said)
{
    parser p;
    finish_reason finish;
    bool goes_on = true;
    parser_init(&p, options, (reply_sink){fuzz_record, said});
    for (size_t at = 0; goes_on && at < text.size; at += piece)
        goes_on = parser_feed(&p, (span){text.data + at, min_size(piece, text.size - at)});
    REQUIRE(parser_finish(&p, ended || !goes_on, &finish, &(error){0}));
    parser_free(&p);
    return finish;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    span input = {(const char *)data, size};
    int mode = fuzz_take_mode(&input, 64);
    parser_options options = {.thinking = mode & 1,
                              .loose = mode & 2,
                              .stops = {span_of("STOP"), span_of("é\n")},
                              .stop_count = mode & 4 ? 2 : 0,
                              .continues = mode & 8,
                              .verbatim = mode & 16};
    REQUIRE(json_parse(span_of(TOOLS), &options.tools, &(error){0}));
    transcript whole = {0}, split = {0};
    finish_reason finish = parse(&options, input, size, !(mode & 32), &whole);
    REQUIRE(parse(&options, input, 1, !(mode & 32), &split) == finish);
    REQUIRE(transcript_length(&whole) == transcript_length(&split));
    for (int i = 0; i < transcript_length(&whole); i++) {
        const block *a = transcript_at(&whole, i), *b = transcript_at(&split, i);
        REQUIRE(a->kind == b->kind && span_equal(buffer_span(&a->name), buffer_span(&b->name)));
        REQUIRE(span_equal(buffer_span(&a->text), buffer_span(&b->text)));
    }
    fuzz_check_transcript(&whole, finish);
    transcript_free(&whole);
    transcript_free(&split);
    json_object_put(options.tools);
    return 0;
}
