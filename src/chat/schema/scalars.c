/* scalars.c - the variants of numbers and strings, for clauses that must all hold.
 *
 * The numeric keywords are intersected into one number_rule, which an enum or a negated enum then cuts into
 * several variants. A string always has one variant: all its patterns, formats and negated enums go into one
 * automaton, and an enum becomes a trie of those of its strings that pass. */
#include "base/numbers.h"
#include "chat/schema/compiler.h"
#include "chat/schema/formats.h"

#include <stdio.h>
#include <stdlib.h>

#define NUMBER_STEPS (sizeof(number_rule) / 4) /* what keeping one costs of the budget */

static json_object *listed_at(const buffer *listed, int index)
{
    return BUFFER_ITEMS(listed, json_object *)[index];
}

/* A multiple of two steps is a multiple of their least common multiple. */
static void join_step(compiler *c, const clause *from, decimal_step *step, const decimal *other)
{
    if (!decimal_step_join(step, other) && c->mode == SCHEMA_EXACT)
        compiler_fail(c, from->source,
                      "a 'multipleOf' that takes more than 18 digits together with the others");
}

static void read_number_keywords(compiler *c, const clause *from, number_rule *rule)
{
    static const decimal ONE = {.count = 1, .point = 1, .digits = {1}};
    number_bound bound = {.present = true};
    for (keyword k = KEY_MINIMUM; k <= KEY_EXCLUSIVE_MAXIMUM; k++) {
        bound.exclusive = k >= KEY_EXCLUSIVE_MINIMUM;
        if (decimal_of_json(&bound.value, from->at[k]) && compiler_pay(c, k, 20))
            number_rule_narrow(rule, &bound, k == KEY_MAXIMUM || k == KEY_EXCLUSIVE_MAXIMUM);
    }
    if (decimal_of_json(&bound.value, from->at[KEY_MULTIPLE_OF]))
        join_step(c, from, &rule->step, &bound.value);
    if (from->integer)
        join_step(c, from, &rule->step, &ONE);
    rule->integer |= from->integer;
}

/* Applies a negated multipleOf, if `given` is one. False if that leaves no number, because every multiple of
 * the rule's step is barred. A rule can bar only one step, so a second makes it inexact. */
static bool bar_multiples(number_rule *rule, json_object *given, const char **inexact)
{
    decimal value, step;
    decimal_step barred = {0};
    char text[48];
    if (!decimal_of_json(&value, given) || !decimal_step_join(&barred, &value))
        return true;
    snprintf(text, sizeof text, "%llue%d", (unsigned long long)rule->step.units, rule->step.exponent);
    decimal_parse(&step, span_of(text));
    if (rule->step.units && decimal_is_multiple(&step, barred))
        return false;
    if (rule->barred.units &&
        (rule->barred.units != barred.units || rule->barred.exponent != barred.exponent))
        *inexact = "multipleOf";
    rule->barred = barred;
    return true;
}

/* Adds the part of the rule between two bounds, unless it has no number. */
static void add_between(compiler *c, number_rule rule, const number_bound *low, const number_bound *high,
                        const char *inexact)
{
    if (low->present)
        number_rule_narrow(&rule, low, false);
    if (high->present)
        number_rule_narrow(&rule, high, true);
    if (!compiler_pay(c, c->busiest, NUMBER_STEPS) || number_rule_is_empty(&rule))
        return;
    int index = BUFFER_COUNT(&c->set->numbers, number_rule);
    buffer_append(&c->set->numbers, &rule, sizeof rule);
    add_variant(c, (schema_variant){KIND_NUMBER, .number = index}, inexact);
}

static int ascending(const void *a, const void *b)
{
    return decimal_compare(a, b);
}

/* Adds a variant for each open interval between the numbers of the negated enums; with none, for the whole
 * rule. */
static void add_ranges(compiler *c, conjunction all, const number_rule *rule, const char *inexact)
{
    buffer cuts = {0};
    number_bound low = {.exclusive = true}, high = {.exclusive = true};
    for (int i = 0; i < all.count; i++)
        for (size_t at = 0; at < json_length(all.clauses[i]->at[KEY_NOT_ENUM]); at++)
            if (decimal_of_json(&high.value, json_at(all.clauses[i]->at[KEY_NOT_ENUM], at)) &&
                compiler_pay(c, KEY_NOT, NUMBER_STEPS))
                buffer_append(&cuts, &high.value, sizeof(decimal));
    int count = BUFFER_COUNT(&cuts, decimal);
    if (count)
        qsort(cuts.data, (size_t)count, sizeof(decimal), ascending);
    for (int i = 0; i <= count; i++) {
        high.present = i < count;
        if (high.present)
            high.value = BUFFER_ITEMS(&cuts, decimal)[i];
        add_between(c, *rule, &low, &high, inexact);
        low = high;
    }
    buffer_free(&cuts);
}

void add_number_variants(compiler *c, conjunction all, const buffer *listed)
{
    number_rule rule = {0};
    const char *inexact = NULL;
    for (int i = 0; i < all.count; i++)
        read_number_keywords(c, all.clauses[i], &rule);
    for (int i = 0; i < all.count; i++)
        if (!bar_multiples(&rule, all.clauses[i]->at[KEY_NOT_MULTIPLE_OF], &inexact))
            return;
    if (!listed)
        add_ranges(c, all, &rule, inexact);
    for (int i = 0; listed && i < BUFFER_COUNT(listed, json_object *) && compiler_pay(c, KEY_ENUM, 4); i++) {
        number_bound only = {.present = true};
        if (!decimal_of_json(&only.value, listed_at(listed, i)) || !number_rule_allows(&rule, &only.value))
            continue;
        if (only.value.inexact && c->mode == SCHEMA_EXACT)
            compiler_fail(c, NULL, "an 'enum' or 'const' with a number of %d digits or more", DECIMAL_DIGITS);
        /* Each listed number is an interval of one point. A whole one is made an integer, or 1 could begin as
         * 0.1e1, and a model that wants 0 would be led a long way. */
        number_rule exact = {.integer = only.value.count <= only.value.point};
        if (exact.integer)
            exact.step = (decimal_step){1, 0};
        add_between(c, exact, &only, &only, inexact);
    }
}

/* Strings. */

/* Enters an automaton in the set's table, and returns it; or NO_STATE after any failure. The digests start
 * from 0 for all strings, 1 for patterns and 2 for an enum, to keep those apart. */
static int remember(compiler *c, digest name, int automaton)
{
    if (automaton != NO_STATE)
        table_put(&c->set->known_automata, name, automaton);
    return compiler_pay(c, c->busiest, 1) ? automaton : NO_STATE;
}

int automaton_for_anything(compiler *c)
{
    int known = table_get(&c->set->known_automata, (digest){0});
    return known != NOT_IN_TABLE ? known
                                 : remember(c, (digest){0}, automaton_of_everything(&c->set->automata));
}

int automaton_for(compiler *c, json_object *source, keyword k, const pattern *patterns, int count,
                  int shortest)
{
    if (count == 0)
        return automaton_for_anything(c);
    digest name = {1, (uint64_t)shortest};
    for (int i = 0; i < count && compiler_pay(c, k, 4 + patterns[i].source.size / 32); i++)
        name = digest_number(digest_text(name, patterns[i].source), patterns[i].negated);
    int start = table_get(&c->set->known_automata, name);
    error cause;
    if (c->failed)
        return NO_STATE;
    if (start != NOT_IN_TABLE)
        return start;
    if (automaton_of_patterns(&c->set->automata, patterns, count, shortest, &c->set->work, &start, &cause))
        return remember(c, name, start);
    if (c->mode == SCHEMA_EXACT)
        compiler_fail(c, source, "a '%s' that %s", keyword_name(k), cause.message);
    compiler_pay(c, k, 1);
    return NO_STATE;
}

/* Writes a pattern for exactly the strings of an array. It starts with the empty class [], which matches
 * nothing, so that it is right for no strings too. */
static void write_alternatives(compiler *c, buffer *out, json_object *values)
{
    buffer_puts(out, "^([]");
    for (size_t i = 0; i < json_length(values); i++) {
        span text = json_text(json_at(values, i));
        if (value_kind_of(json_at(values, i)) != KIND_STRING || !compiler_pay(c, KEY_NOT, 16 * text.size))
            continue;
        buffer_puts(out, "|");
        while (text.size)
            buffer_printf(out, "\\u{%x}", take_code_point(&text));
    }
    buffer_puts(out, ")$");
}

/* All that some clauses say of a string's spelling. */
typedef struct {
    buffer patterns;     /* pattern[] */
    buffer own_sources;  /* buffer[]: the text of those patterns that we wrote, to be freed */
    json_object *source; /* the schema and the keyword that an error names */
    keyword blamed;
} spelling;

static void add_pattern(spelling *s, span source, bool negated)
{
    buffer_append(&s->patterns, &(pattern){source, negated}, sizeof(pattern));
}

/* Takes ownership of the text. An empty one adds no pattern. */
static void add_own_pattern(spelling *s, buffer source, bool negated)
{
    buffer_append(&s->own_sources, &source, sizeof source);
    if (s->own_sources.failed)
        buffer_free(&source);
    if (source.size)
        add_pattern(s, buffer_span(&source), negated);
}

static void read_spelling(compiler *c, conjunction all, const clause *from, spelling *s, string_rule *rule)
{
    if (from->at[KEY_PATTERN] || (from->at[KEY_FORMAT] && !s->source)) {
        s->source = from->source;
        s->blamed = from->at[KEY_PATTERN] ? KEY_PATTERN : KEY_FORMAT;
    }
    if (from->at[KEY_PATTERN])
        add_pattern(s, json_text(from->at[KEY_PATTERN]), false);
    if (from->at[KEY_NOT_PATTERN])
        add_pattern(s, json_text(from->at[KEY_NOT_PATTERN]), true);
    if (!from->at[KEY_FORMAT])
        return;
    buffer source = {0};
    span name = json_text(from->at[KEY_FORMAT]);
    /* zod makes up names such as "cuid" and "starts_with", and says what they mean with a pattern. */
    if (!string_format_pattern(name, &source, &rule->longest) && !first_with(all, KEY_PATTERN) &&
        c->mode == SCHEMA_EXACT)
        compiler_fail(c, from->source, "a 'format' that cannot be enforced, '%.*s'", SPAN_ARGS(name));
    add_own_pattern(s, source, false);
}

/* With `is_listed`, the rule only filters an enum's strings. Negated enums have been applied to those
 * already, and the least length need not be built into the automaton. */
static string_rule read_string_keywords(compiler *c, conjunction all, bool is_listed)
{
    string_rule rule = {.longest = INT_MAX};
    spelling s = {.blamed = KEY_PATTERN};
    for (int i = 0; i < all.count && !c->failed; i++) {
        const clause *from = all.clauses[i];
        rule.shortest = max_int(rule.shortest, clause_count(from, KEY_MIN_LENGTH, 0));
        rule.longest = min_int(rule.longest, clause_count(from, KEY_MAX_LENGTH, INT_MAX));
        read_spelling(c, all, from, &s, &rule);
        if (from->at[KEY_NOT_ENUM] && !is_listed) {
            buffer source = {0};
            write_alternatives(c, &source, from->at[KEY_NOT_ENUM]);
            add_own_pattern(&s, source, true);
        }
    }
    rule.automaton = automaton_for(c, s.source, s.blamed, BUFFER_ITEMS(&s.patterns, pattern),
                                   BUFFER_COUNT(&s.patterns, pattern), is_listed ? 0 : rule.shortest);
    if (rule.automaton == NO_STATE)
        rule.automaton = automaton_for_anything(c);
    for (int i = 0; i < BUFFER_COUNT(&s.own_sources, buffer); i++)
        buffer_free(&BUFFER_ITEMS(&s.own_sources, buffer)[i]);
    buffer_free(&s.own_sources);
    buffer_free(&s.patterns);
    return rule;
}

/* The rule for just those listed strings that `rule` allows. */
static string_rule keep_listed(compiler *c, string_rule rule, const buffer *listed)
{
    buffer words = {0};
    digest name = {2, 0};
    for (int i = 0; i < BUFFER_COUNT(listed, json_object *); i++) {
        span text = json_text(listed_at(listed, i));
        if (value_kind_of(listed_at(listed, i)) == KIND_STRING && compiler_pay(c, KEY_ENUM, 8 + text.size) &&
            string_rule_allows(c->set, rule, text)) {
            buffer_append(&words, &(labelled_word){text}, sizeof(labelled_word));
            name = digest_text(name, text);
        }
    }
    int start = table_get(&c->set->known_automata, name);
    if (start == NOT_IN_TABLE && !c->failed)
        start = remember(c, name,
                         automaton_of_words(&c->set->automata, BUFFER_ITEMS(&words, labelled_word),
                                            BUFFER_COUNT(&words, labelled_word), &c->set->work));
    buffer_free(&words);
    return (string_rule){start, 0, INT_MAX};
}

void add_string_variant(compiler *c, conjunction all, const buffer *listed)
{
    string_rule rule = read_string_keywords(c, all, listed != NULL);
    if (listed && !c->failed)
        rule = keep_listed(c, rule, listed);
    if (c->failed)
        return;
    int shortest = max_int(automaton_at(&c->set->automata, rule.automaton)->shortest, rule.shortest);
    json_object *negated = first_with(all, KEY_NOT_ENFORCED);
    if (shortest != ENDLESS && shortest <= rule.longest)
        add_variant(c, (schema_variant){KIND_STRING, .string = rule},
                    negated ? json_text(negated).data : NULL);
}
