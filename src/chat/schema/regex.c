/* regex.c - a recursive-descent parser for this grammar:
 *
 *     alternatives = sequence ("|" sequence)*
 *     sequence     = (atom quantifier?)*
 *     atom         = assertion | "(" alternatives ")" | "[" class "]" | "." | escape | character
 *
 * A fault empties the rest of the input, so every loop ends by itself, and no caller has to check for one.
 * Groups capture nothing. */
#include "chat/schema/regex.h"

#include "base/numbers.h"
#include "base/shortage.h"

#include <ctype.h>
#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define MAX_GROUP_DEPTH 64
#define MAX_REPEATS 1000000    /* more are read as this many, which no budget pays for */
#define PROPERTY_STEPS 1500000 /* for a pass over all of Unicode */
#define NOT_A_CHARACTER 0xffffffffu

typedef struct {
    regex_forest *forest;
    work_budget *work;
    span rest;
    int depth;
    const char *fault; /* the first; after it nothing more is read */
} regex_parser;

/* ECMA-262's \d and \w, what "." does not match, and \s. */
static const code_range DIGITS[] = {{'0', '9'}};
static const code_range WORD[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
static const code_range LINE_ENDS[] = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
static const code_range SPACES[] = {{'\t', '\r'},     {' ', ' '},       {0xa0, 0xa0},     {0x1680, 0x1680},
                                    {0x2000, 0x200a}, {0x2028, 0x2029}, {0x202f, 0x202f}, {0x205f, 0x205f},
                                    {0x3000, 0x3000}, {0xfeff, 0xfeff}};

static int parse_alternatives(regex_parser *p);

static void refuse(regex_parser *p, const char *fault)
{
    p->fault = p->fault ? p->fault : fault;
    p->rest = span_of("");
}

/* Takes `text` off the input, if that starts with it. */
static bool take(regex_parser *p, const char *text)
{
    if (!span_starts_with(p->rest, span_of(text)))
        return false;
    p->rest = span_from(p->rest, strlen(text));
    return true;
}

/* The next byte, or 0 at the end. */
static int peek(const regex_parser *p)
{
    return p->rest.size ? (unsigned char)p->rest.data[0] : 0;
}

/* False, and a fault, once the budget is spent. */
static bool pay(regex_parser *p, size_t steps)
{
    if (budget_pay(p->work, steps))
        return true;
    refuse(p, "too many parts");
    return false;
}

static int add_node(regex_parser *p, regex_node node)
{
    pay(p, 16);
    buffer_append(&p->forest->nodes, &node, sizeof node);
    return BUFFER_COUNT(&p->forest->nodes, regex_node) - 1;
}

/* Sets of characters. One is built as a list of ranges in any order. */

static void add_range(buffer *set, uint32_t low, uint32_t high)
{
    buffer_append(set, &(code_range){low, high}, sizeof(code_range));
}

/* Adds sorted, disjoint ranges; or, if `negated`, all the code points outside them. */
static void add_ranges(buffer *set, const code_range *ranges, int count, bool negated)
{
    uint32_t next = 0; /* the first code point after the ranges so far */
    for (int i = 0; i < count; i++) {
        if (!negated)
            add_range(set, ranges[i].low, ranges[i].high);
        else if (ranges[i].low > next)
            add_range(set, next, ranges[i].low - 1);
        next = ranges[i].high + 1;
    }
    if (negated && next <= LAST_CODE_POINT)
        add_range(set, next, LAST_CODE_POINT);
}

static int lowest_first(const void *a, const void *b)
{
    return (int)((const code_range *)a)->low - (int)((const code_range *)b)->low;
}

/* Sorts and merges a list of ranges into a REGEX_SET, and returns that node. Frees the list. */
static int add_set(regex_parser *p, buffer *set, bool negated)
{
    code_range *ranges = BUFFER_ITEMS(set, code_range);
    int count = BUFFER_COUNT(set, code_range), merged = 0;
    if (count)
        qsort(ranges, (size_t)count, sizeof *ranges, lowest_first);
    for (int i = 0; i < count; i++)
        if (merged == 0 || ranges[i].low > ranges[merged - 1].high + 1)
            ranges[merged++] = ranges[i];
        else if (ranges[i].high > ranges[merged - 1].high)
            ranges[merged - 1].high = ranges[i].high;
    buffer *all = &p->forest->ranges;
    int first = BUFFER_COUNT(all, code_range);
    add_ranges(all, ranges, merged, negated);
    all->failed |= set->failed;
    buffer_free(set);
    return add_node(p,
                    (regex_node){REGEX_SET, .first = first, .count = BUFFER_COUNT(all, code_range) - first});
}

/* Adds each run of code points that `runs` matches. PCRE2 has Unicode's tables, but tells of them only by
 * matching, so it is shown a text of all the characters in order. */
static void add_runs(buffer *set, const pcre2_code *runs, pcre2_match_data *match)
{
    buffer all = {0};
    for (uint32_t code = 0; code <= LAST_CODE_POINT; code++)
        if (code < FIRST_SURROGATE || code > LAST_SURROGATE)
            append_code_point(&all, code);
    const PCRE2_SIZE *found = pcre2_get_ovector_pointer(match);
    int status = PCRE2_ERROR_NOMEMORY;
    for (size_t at = 0; !all.failed; at = found[1]) {
        status = pcre2_match(runs, (PCRE2_SPTR)all.data, all.size, at, PCRE2_NO_UTF_CHECK, match, NULL);
        if (status < 0)
            break;
        size_t last = found[1] - 1;
        while ((all.data[last] & 0xc0) == 0x80)
            last--;
        span first_text = span_from(buffer_span(&all), found[0]),
             last_text = span_from(buffer_span(&all), last);
        add_range(set, take_code_point(&first_text), take_code_point(&last_text));
    }
    set->failed |= status != PCRE2_ERROR_NOMATCH;
    buffer_free(&all);
}

/* After \p or \P. */
static void add_property(regex_parser *p, buffer *set, bool negated)
{
    bool braced = take(p, "{");
    if (braced && !take(p, "General_Category="))
        take(p, "gc=");
    span name = braced ? span_take_until(&p->rest, '}') : span_head(p->rest, min_size(p->rest.size, 1));
    p->rest = span_from(p->rest, braced ? 0 : name.size);
    if (!budget_pay(p->work, PROPERTY_STEPS)) {
        refuse(p, "too many Unicode properties");
        return;
    }
    if (span_is(name, "Letter")) /* PCRE2 knows the general categories only by their short names */
        name = span_of("L");
    else if (span_is(name, "Number"))
        name = span_of("N");
    buffer source = {0};
    buffer_printf(&source, "\\%c{%.*s}++", negated ? 'P' : 'p', SPAN_ARGS(name));
    pcre2_code *runs = pcre2_compile((PCRE2_SPTR)buffer_span(&source).data, source.size, PCRE2_UTF, &(int){0},
                                     &(PCRE2_SIZE){0}, NULL);
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    if (!runs) {
        refuse(p, "an unknown Unicode property");
    } else if (!match || source.failed) {
        set->failed = true;
    } else {
        pcre2_jit_compile(runs, PCRE2_JIT_COMPLETE); /* without it, matching is only slower */
        add_runs(set, runs, match);
    }
    pcre2_match_data_free(match);
    pcre2_code_free(runs);
    buffer_free(&source);
}

/* A code point of `least` to `most` hexadecimal digits. */
static uint32_t take_hex(regex_parser *p, int least, int most)
{
    uint32_t code = 0;
    int digits = 0;
    for (; digits < most && hex_digit_value(peek(p)) >= 0; digits++)
        code = code << 4 | (uint32_t)hex_digit_value((int)take_code_point(&p->rest));
    if (digits >= least && code <= LAST_CODE_POINT)
        return code;
    refuse(p, "a broken escape");
    return 0;
}

/* After \u. */
static uint32_t take_unicode_escape(regex_parser *p)
{
    if (take(p, "{")) {
        uint32_t code = take_hex(p, 1, 6);
        if (!take(p, "}"))
            refuse(p, "a broken escape");
        return code;
    }
    uint32_t code = take_hex(p, 4, 4);
    if (code < FIRST_SURROGATE || code > LAST_SURROGATE)
        return code;
    uint32_t low = code < FIRST_LOW_SURROGATE && take(p, "\\u") ? take_hex(p, 4, 4) : 0;
    if (low >= FIRST_LOW_SURROGATE && low <= LAST_SURROGATE)
        return join_surrogates(code, low);
    refuse(p, "half a surrogate pair");
    return 0;
}

/* After a backslash. Returns one character; or adds a class to the set and returns NOT_A_CHARACTER. */
static uint32_t take_escape(regex_parser *p, buffer *set)
{
    static const char NAMES[] = "tnvfrb0", MEANINGS[] = "\t\n\v\f\r\b"; /* \0 gets the string's own NUL */
    if (p->rest.size == 0) {
        refuse(p, "a backslash at its end");
        return 0;
    }
    uint32_t c = take_code_point(&p->rest);
    if (c >= 0x80 || !isalnum((int)c))
        return c;
    const char *named = strchr(NAMES, (int)c);
    if (named)
        return (uint32_t)MEANINGS[named - NAMES];
    if (c == 'x')
        return take_hex(p, 2, 2);
    if (c == 'u')
        return take_unicode_escape(p);
    if (c == 'c' && peek(p) < 0x80 && isalpha(peek(p))) /* a control character, as in \cJ */
        return take_code_point(&p->rest) % 32;
    bool negated = isupper((int)c);
    switch (tolower((int)c)) {
    case 'd': add_ranges(set, DIGITS, COUNT_OF(DIGITS), negated); break;
    case 'w': add_ranges(set, WORD, COUNT_OF(WORD), negated); break;
    case 's': add_ranges(set, SPACES, COUNT_OF(SPACES), negated); break;
    case 'p': add_property(p, set, negated); break;
    default: refuse(p, isdigit((int)c) || c == 'k' ? "a back reference" : "an unknown escape");
    }
    return NOT_A_CHARACTER;
}

/* One character or escape, inside a class or outside. It returns as take_escape does. */
static uint32_t take_member(regex_parser *p, buffer *set)
{
    return take(p, "\\") ? take_escape(p, set) : take_code_point(&p->rest);
}

/* After [. */
static int parse_class(regex_parser *p)
{
    buffer set = {0};
    bool negated = take(p, "^");
    while (p->rest.size && peek(p) != ']' && pay(p, 64)) {
        if (span_starts_with(p->rest, span_of("[:")) && p->rest.size > 2 &&
            islower((unsigned char)p->rest.data[2]))
            refuse(p, "a POSIX class");
        uint32_t low = p->rest.size ? take_member(p, &set) : 0, high = low;
        if (low != NOT_A_CHARACTER && p->rest.size > 1 && p->rest.data[1] != ']' && take(p, "-"))
            high = take_member(p, &set);
        if (low != NOT_A_CHARACTER && high == NOT_A_CHARACTER) { /* as in [a-\d], the dash is itself */
            add_range(&set, '-', '-');
            high = low;
        }
        if (low > high)
            refuse(p, "a range out of order");
        else if (low != NOT_A_CHARACTER)
            add_range(&set, low, high);
    }
    if (!take(p, "]"))
        refuse(p, "a [ that is not closed");
    return add_set(p, &set, negated);
}

/* After (. */
static int parse_group(regex_parser *p)
{
    regex_kind look = REGEX_EMPTY; /* unless it is a lookahead */
    if (take(p, "?="))
        look = REGEX_AHEAD;
    else if (take(p, "?!"))
        look = REGEX_NOT_AHEAD;
    else if (take(p, "?<=") || take(p, "?<!"))
        refuse(p, "a lookbehind");
    else if (take(p, "?<") || take(p, "?P<")) /* a group's name is of no use here */
        span_take_until(&p->rest, '>');
    else if (!take(p, "?:") && take(p, "?"))
        refuse(p, "flags, or an unknown kind of group");
    p->depth++;
    if (p->depth > MAX_GROUP_DEPTH)
        refuse(p, "groups nested deeper than the limit of 64");
    int inner = parse_alternatives(p);
    p->depth--;
    if (!take(p, ")"))
        refuse(p, "a ( that is not closed");
    return look == REGEX_EMPTY ? inner : add_node(p, (regex_node){look, inner});
}

static int parse_atom(regex_parser *p)
{
    static const struct {
        const char *text;
        regex_kind kind;
    } ASSERTIONS[] = {{"^", REGEX_BEGIN},       {"$", REGEX_END},
                      {"\\b", REGEX_WORD_EDGE}, {"\\B", REGEX_NOT_WORD_EDGE},
                      {"\\A", REGEX_BEGIN},     {"\\z", REGEX_END}, /* as pydantic's users write them */
                      {"\\Z", REGEX_END}};
    for (int i = 0; i < COUNT_OF(ASSERTIONS); i++)
        if (take(p, ASSERTIONS[i].text))
            return add_node(p, (regex_node){ASSERTIONS[i].kind});
    if (take(p, "("))
        return parse_group(p);
    if (take(p, "["))
        return parse_class(p);
    buffer set = {0};
    if (take(p, "*") || take(p, "+") || take(p, "?")) {
        refuse(p, "a quantifier with nothing to repeat");
    } else if (take(p, ".")) {
        add_ranges(&set, LINE_ENDS, COUNT_OF(LINE_ENDS), true);
    } else {
        uint32_t c = take_member(p, &set);
        if (c != NOT_A_CHARACTER)
            add_range(&set, c, c);
    }
    return add_set(p, &set, false);
}

/* REGEX_NO_LIMIT if no digit follows. */
static int take_count(regex_parser *p)
{
    int count = REGEX_NO_LIMIT;
    while (isdigit(peek(p)))
        count = min_int(max_int(count, 0) * 10 + (int)take_code_point(&p->rest) - '0', MAX_REPEATS);
    return count;
}

/* Sets `least` and `most`. False, with nothing taken, if no quantifier follows. */
static bool take_quantifier(regex_parser *p, regex_node *repeat)
{
    span before = p->rest;
    repeat->least = peek(p) == '+' ? 1 : 0;
    repeat->most = peek(p) == '?' ? 1 : REGEX_NO_LIMIT;
    if (take(p, "*") || take(p, "+") || take(p, "?"))
        return true;
    if (take(p, "{")) {
        repeat->least = take_count(p);
        repeat->most = take(p, ",") ? take_count(p) : repeat->least;
        if (repeat->least != REGEX_NO_LIMIT && take(p, "}"))
            return true;
    }
    p->rest = before; /* a brace that begins no quantifier is an ordinary character */
    return false;
}

static int parse_sequence(regex_parser *p)
{
    int sequence = add_node(p, (regex_node){REGEX_EMPTY});
    while (p->rest.size && peek(p) != '|' && peek(p) != ')') {
        int item = parse_atom(p);
        regex_node repeat = {REGEX_REPEAT, item};
        if (take_quantifier(p, &repeat)) {
            take(p, "?"); /* laziness does not change what matches */
            if (repeat.most != REGEX_NO_LIMIT && repeat.most < repeat.least)
                refuse(p, "a range out of order");
            item = add_node(p, repeat);
        }
        sequence = add_node(p, (regex_node){REGEX_SEQUENCE, sequence, item});
    }
    return sequence;
}

static int parse_alternatives(regex_parser *p)
{
    int either = parse_sequence(p);
    while (take(p, "|")) {
        int next = parse_sequence(p);
        either = add_node(p, (regex_node){REGEX_EITHER, either, next});
    }
    return either;
}

bool regex_parse(regex_forest *f, span pattern, work_budget *work, int *root, error *err)
{
    regex_parser p = {f, work, pattern};
    *root = parse_alternatives(&p);
    if (p.rest.size)
        refuse(&p, "a ) that was not opened");
    if (f->nodes.failed || f->ranges.failed)
        return out_of_memory(err);
    return !p.fault || fail(err, "has %s", p.fault);
}

void regex_forest_free(regex_forest *f)
{
    buffer_free(&f->nodes);
    buffer_free(&f->ranges);
}
