#include "unit.h"

#include "base/numbers.h"
#include "base/random.h"
#include "base/utf8.h"
#include "chat/parser.h"
#include "chat/readers/readers.h"

#include <stdio.h>

#define ARG(key, value) "<arg_key>" key "</arg_key><arg_value>" value "</arg_value>"
#define CALL(name, arguments) "<tool_call>" name arguments "</tool_call>"

static const char TOOLS[] =
    "[{\"function\": {\"name\": \"f\", \"parameters\": {\"$defs\": {\"S\": {\"type\": \"string\"},"
    " \"Loop\": {\"anyOf\": [{\"$ref\": \"#/$defs/Loop\"}, {\"$ref\": \"#/$defs/Loop\"}]}}, \"properties\": {"
    "\"text\": {\"type\": \"string\"}, \"count\": {\"type\": \"integer\"}, \"flag\": {\"type\": \"boolean\"},"
    "\"list\": {\"type\": \"array\"}, \"maybe\": {\"anyOf\": [{\"type\": \"string\"}, {\"type\": \"null\"}]},"
    "\"either\": {\"type\": [\"string\", \"number\"]}, \"choice\": {\"enum\": [\"1\", \"2\"]},"
    "\"named\": {\"$ref\": \"#/$defs/S\"}, \"loop\": {\"$ref\": \"#/$defs/Loop\"}}}}}]";

typedef struct {
    json_object *tools;
    toolbox offered;
    reply_rules rules;
} declared;

/* The events as one text: a mark wherever the part changes, and the finish reason last. */
typedef struct {
    buffer text;
    int last_part;
} heard;

static void record(void *context, reply_part part, span text)
{
    static const char *const MARKS[] = {"[think]", "[say]", "[call]", "[with]"};
    heard *t = context;
    assert_true(text.size > 0 && utf8_is_valid(text));
    buffer_puts(&t->text, (int)part != t->last_part ? MARKS[part] : "");
    buffer_add(&t->text, text);
    t->last_part = (int)part;
}

static buffer parse(parser_options options, span output, bool ended, int longest_piece, rng *random)
{
    static const char *const ENDS[] = {"[stop]", "[tool_calls]", "[length]"};
    heard t = {.last_part = -1};
    parser p;
    static const reply_rules NO_TOOLS = {.document = NO_SCHEMA};
    options.rules = options.rules ? options.rules : &NO_TOOLS;
    parser_init(&p, &options, (reply_sink){record, &t});
    while (output.size) {
        size_t size =
            random ? min_size(1 + (size_t)rng_below(random, longest_piece), output.size) : output.size;
        if (!parser_feed(&p, span_head(output, size)))
            break;
        output = span_from(output, size);
    }
    finish_reason reason = parser_finish(&p, ended);
    buffer_puts(&t.text, ENDS[reason]);
    parser_free(&p);
    return t.text;
}

/* However the output is cut into tokens. */
static void assert_parses(parser_options options, const char *output, bool ended, const char *expected)
{
    rng random = {1};
    for (int longest = 0; longest < 12; longest++) {
        buffer got = parse(options, span_of(output), ended, longest, longest ? &random : NULL);
        assert_string_equal(got.data, expected);
        buffer_free(&got);
    }
}

static parser_options with_tools(void **state)
{
    return (parser_options){.rules = &((declared *)*state)->rules};
}

TEST(reasoning_is_split_from_content)
{
    parser_options thinking = {.thinking = true}, loose = {.thinking = true, .loose = true};
    assert_parses(thinking, " a < b\n</think>\n€ </thin ", true, "[think] a < b\n[say]\n€ </thin [stop]");
    assert_parses(thinking, "</think>hi", true, "[say]hi[stop]");
    assert_parses(thinking, "<think>a<think></think>b</think>c", true, "[think]a<think>[say]bc[stop]");
    assert_parses(thinking, "</think>s.split('</think>')", true, "[say]s.split('</think>')[stop]");
    assert_parses(thinking, "</think>/<think>.*</think>/", true, "[say]/<think>.*</think>/[stop]");
    assert_parses(thinking, "cut </thi", false, "[think]cut </thi[length]");
    assert_parses(loose, "\na\n\nb\n</think>\n  c\n", true, "[think]a\n\nb[say]  c[stop]");
    assert_parses((parser_options){0}, "a\xff\xe2\x82", false, "[say]a��[length]");
}

TEST(the_spelled_out_end_tag_and_stop_strings_end_the_content)
{
    parser_options stops = {.thinking = true, .stops = {span_of("abc"), span_of("b")}, .stop_count = 2};
    assert_parses((parser_options){0}, "done</assistant>more", false, "[say]done[stop]");
    assert_parses(stops, "b</think>xabc", false, "[think]b[say]x[stop]");
    assert_parses(stops, "</think>xabd", false, "[say]xa[stop]");
    parser_options line = {.loose = true, .stops = {span_of("\n")}, .stop_count = 1};
    assert_parses(line, "\none\ntwo", false, "[say]one[stop]");
}

TEST(calls_become_json)
{
    parser_options options = with_tools(state);
    assert_parses(options, "Hm." CALL("f", ARG("text", "\n \"é\"\\<tool_call></assistant>\n")) CALL("g", ""),
                  true,
                  "[say]Hm.[call]f[with]{\"text\": \"\\n \\\"é\\\"\\\\<tool_call></assistant>\\n\"}"
                  "[call]g[with]{}[tool_calls]");
    assert_parses(options, CALL("f", ARG("text", "")) "\nlate " CALL("g", "") "\n", true,
                  "[call]f[with]{\"text\": \"\"}[call]g[with]{}[say]\nlate[tool_calls]");
    options.loose = true;
    assert_parses(options,
                  "\nHm.\n<tool_call>f\n<arg_key>count</arg_key>\n<arg_value>3</arg_value>\n</tool_call>\n",
                  true, "[say]Hm.[call]f[with]{\"count\": 3}[tool_calls]");
}

TEST(values_are_typed_by_the_schema)
{
    static const char *const CASES[][3] = {
        {"text", "42", "\"42\""},
        {"text", "null", "\"null\""},
        {"count", " 42\n", "42"},
        {"count", "many", "\"many\""},
        {"count", "NaN", "\"NaN\""},
        {"flag", "True", "true"},
        {"list", "[1,{\"a\":2}]", "[1, {\"a\": 2}]"},
        {"maybe", "null", "null"},
        {"maybe", "nulls", "\"nulls\""},
        {"maybe", "7", "\"7\""},
        {"either", "7", "7"},
        {"either", "1.10", "\"1.10\""},
        {"choice", "1", "\"1\""},
        {"named", "true", "\"true\""},
        {"loop", "1", "1"},
        {"undeclared", "1.5", "1.5"},
        {"undeclared", "\"a\"", "\"\\\"a\\\"\""},
        {"count", "123456789012345678901234567890", "123456789012345678901234567890"},
    };
    for (int i = 0; i < COUNT_OF(CASES); i++) {
        char output[200], expected[200];
        snprintf(output, sizeof output, CALL("f", ARG("%s", "%s")), CASES[i][0], CASES[i][1]);
        snprintf(expected, sizeof expected, "[call]f[with]{\"%s\": %s}[tool_calls]", CASES[i][0],
                 CASES[i][2]);
        assert_parses(with_tools(state), output, true, expected);
    }
}

TEST(only_real_calls_count)
{
    parser_options thinking = with_tools(state);
    thinking.thinking = true;
    assert_parses((parser_options){0}, CALL("f", ""), true, "[stop]");
    assert_parses(with_tools(state), "{\"name\": \"f\"} <tool_call> is a tag", true,
                  "[say]{\"name\": \"f\"} <tool_call> is a tag[stop]");
    assert_parses(thinking, "try " CALL("f", "") "</think>no", true,
                  "[think]try " CALL("f", "") "[say]no[stop]");
    assert_parses(thinking, CALL("f", ""), true, "[call]f[with]{}[tool_calls]");
}

TEST(a_missing_tag_loses_no_call_and_no_text)
{
    parser_options options = with_tools(state);
    assert_parses(options, "<tool_call>f" ARG("count", "1") CALL("g", ""), true,
                  "[call]f[with]{\"count\": 1}[call]g[with]{}[tool_calls]");
    assert_parses(options, "A <tool_call> tag." CALL("f", ""), true,
                  "[say]A <tool_call> tag.[call]f[with]{}[tool_calls]");
    assert_parses(options, "A <tool_call> tag is", false, "[say]A <tool_call> tag is[length]");
    options.thinking = true;
    assert_parses(options, "Hm." CALL("f", ""), true, "[think]Hm.[call]f[with]{}[tool_calls]");
    assert_parses(options, "Hm." CALL("f", "") "</assistant>x", false,
                  "[think]Hm.[call]f[with]{}[tool_calls]");
    assert_parses(options, "Hm." CALL("f", ""), false, "[think]Hm." CALL("f", "") "[length]");
}

TEST(a_cut_call_is_never_completed_by_guessing)
{
    const char *cut = "<tool_call>f<arg_key>text</arg_key><arg_value>rm -r /tm";
    assert_parses(with_tools(state), cut, false, "[call]f[with]{\"text\": \"rm -r /tm[length]");
    assert_parses(with_tools(state), cut, true, "[call]f[with]{\"text\": \"rm -r /tm[length]");
    assert_parses(with_tools(state), "<tool_call>f" ARG("count", "1"), false,
                  "[call]f[with]{\"count\": 1[length]");
    assert_parses(with_tools(state), "<tool_call>f" ARG("count", "1"), true,
                  "[call]f[with]{\"count\": 1}[tool_calls]");
}

TEST(any_output_parses_alike_however_it_is_cut)
{
    static const char *const PIECES[] = {"<think>",
                                         "</think>",
                                         "<tool_call>",
                                         "</tool_call>",
                                         "<arg_key>",
                                         "</arg_key>",
                                         "<arg_value>",
                                         "</arg_value>",
                                         "<tool_call>f<arg_key>maybe</arg_key><arg_value>",
                                         "f",
                                         "text",
                                         "null",
                                         "\n",
                                         " ",
                                         "\u3000",
                                         "<",
                                         "</",
                                         "€",
                                         "\xe2",
                                         "1",
                                         "END",
                                         "</assistant>",
                                         "```\n",
                                         ". ",
                                         "'"};
    rng random = {2};
    for (int round = 0; round < 12000; round++) {
        parser_options options = {with_tools(state).rules, round & 1, round & 2,
                                  .stops = {span_of("END\n"), span_of("ND ")},
                                  .stop_count = round & 4 ? 2 : 0};
        buffer output = {0};
        for (int count = 1 + rng_below(&random, 16); count > 0; count--)
            buffer_puts(&output, PIECES[rng_below(&random, COUNT_OF(PIECES))]);
        buffer whole = parse(options, buffer_span(&output), round & 8, 0, NULL);
        assert_parses(options, output.data, round & 8, whole.data);
        buffer_free(&whole);
        buffer_free(&output);
    }
}

static int parse_tools(void **state)
{
    static declared all;
    *state = &all;
    return !json_parse(span_of(TOOLS), &all.tools, &(error){0}) ||
           !read_chat_tools(&all.offered, all.tools, &(error){0}) ||
           !rules_make(&all.rules, &(reply_demands){0}, &all.offered, &(error){0});
}

static int free_tools(void **state)
{
    declared *all = *state;
    rules_free(&all->rules);
    toolbox_free(&all->offered);
    return !json_object_put(all->tools);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reasoning_is_split_from_content),
        cmocka_unit_test(the_spelled_out_end_tag_and_stop_strings_end_the_content),
        cmocka_unit_test(calls_become_json),
        cmocka_unit_test(values_are_typed_by_the_schema),
        cmocka_unit_test(only_real_calls_count),
        cmocka_unit_test(a_missing_tag_loses_no_call_and_no_text),
        cmocka_unit_test(a_cut_call_is_never_completed_by_guessing),
        cmocka_unit_test(any_output_parses_alike_however_it_is_cut),
    };
    return cmocka_run_group_tests(tests, parse_tools, free_tools);
}
