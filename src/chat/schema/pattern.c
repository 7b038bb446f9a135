/* pattern.c - from syntax trees to a DFA, in three steps.
 *
 *   1. `translate` turns each tree into a graph of terms. That is Thompson's NFA, with CHARACTER and SPLIT
 *      states, extended with assertions and with "and" and "not".
 *   2. `divide_alphabet` splits the code points into equivalence classes, each of which all sets treat alike.
 *   3. `add_states` takes the derivative of each state for each class, until no new state appears. For a
 *      plain NFA this is the subset construction, and `gather` follows the epsilon closure.
 *
 * The Boolean terms are hash-consed, with their operands sorted and without repeats, so that a formula that
 * comes up again is recognised as the same state. */
#include "chat/schema/pattern.h"

#include "base/numbers.h"
#include "base/shortage.h"
#include "chat/schema/regex.h"
#include "chat/schema/table.h"

#include <assert.h>
#include <ctype.h>
#include <stdlib.h>

#define MAX_DERIVATION_DEPTH 1000 /* levels of recursion */
#define END_OF_STRING 0xffffffffu /* in place of a character; the derivative is then NOTHING or ANYTHING */
/* In place of the node of a REGEX_SET. */
#define EVERY_CHARACTER (-1)
#define WORD_CHARACTERS (-2)

/* A term is a condition on the whole rest of the string. */
typedef enum {
    NOTHING,    /* false. These first three kinds are also the indices of their only terms */
    ANYTHING,   /* true */
    AT_END,     /* the rest is empty */
    CHARACTER,  /* a character of the set whose regex node is `a`, and then the term `b` */
    SPLIT,      /* `a` or `b`; the only kind that can form a cycle */
    AT_BEGIN,   /* `a`, if nothing came before */
    AFTER_WORD, /* `a` after a word character, and otherwise `b` */
    /* Equal terms of these kinds are one term, and their lists are sorted, so that states repeat. */
    ANY_OF, /* a linked list: `a` is a member, and `b` the rest of the list or the last member */
    ALL_OF,
    NOT, /* not `a` */
} term_kind;

typedef struct {
    term_kind kind;
    int a, b;
    int visit;        /* the innermost derivation under way that has met it, or 0 */
    bool is_deriving; /* an ALL_OF whose members are being derived, further up the stack */
} term;

/* A term's earlier `visit`, which is put back when the derivation that replaced it ends. */
typedef struct {
    int term, visit;
} saved_visit;

/* All that ^ and \b need to know of the text so far. */
typedef enum { BEFORE_IS_NOTHING, BEFORE_IS_WORD, BEFORE_IS_OTHER } what_came_before;

/* A state of the DFA. */
typedef struct {
    int term;
    what_came_before before;
} formula;

typedef struct {
    regex_forest forest;
    work_budget *work;
    buffer terms;              /* term[] */
    buffer stack;              /* int[]: the members of the lists that are being gathered, innermost last */
    digest_table shared_terms; /* from a Boolean term's kind and operands to its index */
    digest_table known_states; /* from a formula to its index in `formulas` */
    buffer formulas;           /* formula[states]; also the worklist */
    bool sees_words;           /* a pattern has \b or \B; otherwise BEFORE_IS_WORD is never used */
    bool too_deep;
    bool failed; /* memory ran out */

    /* The derivation under way. */
    uint32_t character;
    what_came_before before;
    int visits, depth;
    buffer saved_visits; /* saved_visit[]; derivations nest, under ALL_OF and NOT */
} builder;

static bool has_stopped(const builder *b)
{
    return b->too_deep || b->failed || b->terms.failed || b->stack.failed || b->formulas.failed ||
           b->saved_visits.failed || budget_is_spent(b->work);
}

static term *term_at(const builder *b, int index)
{
    return &BUFFER_ITEMS(&b->terms, term)[index];
}

static int add_term(builder *b, term_kind kind, int first, int second)
{
    budget_pay(b->work, 8);
    buffer_append(&b->terms, &(term){kind, first, second}, sizeof(term));
    return b->terms.failed ? NOTHING : BUFFER_COUNT(&b->terms, term) - 1;
}

/* Like add_term, but returns an equal term if there is one. */
static int shared_term(builder *b, term_kind kind, int first, int second)
{
    digest key = {(uint64_t)kind << 32 | (uint64_t)first, (uint64_t)second};
    int index = table_get(&b->shared_terms, key);
    budget_pay(b->work, index == NOT_IN_TABLE ? 16 : 2);
    if (index == NOT_IN_TABLE) {
        index = add_term(b, kind, first, second);
        b->failed |= !table_put(&b->shared_terms, key, index);
    }
    return index;
}

static int negation(builder *b, int t)
{
    if (t == NOTHING || t == ANYTHING)
        return t == NOTHING ? ANYTHING : NOTHING;
    return term_at(b, t)->kind == NOT ? term_at(b, t)->a : shared_term(b, NOT, t, 0);
}

/* Puts a term on the stack; or its members, if it is a list of this kind. */
static void push(builder *b, term_kind list, int t)
{
    for (; term_at(b, t)->kind == list; t = term_at(b, t)->b)
        buffer_append(&b->stack, &term_at(b, t)->a, sizeof(int));
    buffer_append(&b->stack, &t, sizeof t);
}

static int ascending(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

/* Takes the terms above byte `base` off the stack, and returns their ANY_OF or ALL_OF, simplified. */
static int pop_list(builder *b, term_kind list, size_t base)
{
    assert((list == ANY_OF || list == ALL_OF) && base <= b->stack.size);
    int identity = list == ANY_OF ? NOTHING : ANYTHING, absorbing = negation(b, identity), joined = identity;
    size_t count = (b->stack.size - base) / sizeof(int);
    int *members = count ? BUFFER_ITEMS(&b->stack, int) + base / sizeof(int) : NULL;
    if (count > 1)
        qsort(members, count, sizeof *members, ascending);
    budget_pay(b->work, 2 * count);
    for (size_t i = 0; i < count && joined != absorbing; i++) {
        if (members[i] == identity || (i > 0 && members[i] == members[i - 1]))
            continue;
        if (joined == identity || members[i] == absorbing)
            joined = members[i];
        else
            joined = shared_term(b, list, members[i], joined);
    }
    buffer_truncate(&b->stack, base);
    return joined;
}

static int both(builder *b, int first, int second)
{
    size_t base = b->stack.size;
    push(b, ALL_OF, first);
    push(b, ALL_OF, second);
    return pop_list(b, ALL_OF, base);
}

/* From syntax to terms. Each returns the term for "this node matches here, and `then` holds of what follows
 * it", so a pattern is built from its end backwards. */

static int translate(builder *b, int node, int then);

static const regex_node *node_at(const builder *b, int index)
{
    return &BUFFER_ITEMS(&b->forest.nodes, regex_node)[index];
}

/* Any number of the node, or of any character for EVERY_CHARACTER. */
static int translate_loop(builder *b, int node, int then)
{
    int loop = add_term(b, SPLIT, NOTHING, then);
    int body = node == EVERY_CHARACTER ? add_term(b, CHARACTER, node, loop) : translate(b, node, loop);
    if (!b->terms.failed)
        term_at(b, loop)->a = body;
    return loop;
}

/* A counted repeat is unrolled: x{2,4} is xx(x(x)?)?, and x{2,} is xxx*. */
static int translate_repeat(builder *b, const regex_node *n, int then)
{
    int rest = n->most == REGEX_NO_LIMIT ? translate_loop(b, n->left, then) : then;
    for (int i = n->least; i < n->most && !has_stopped(b); i++)
        rest = add_term(b, SPLIT, then, translate(b, n->left, rest));
    for (int i = 0; i < n->least && !has_stopped(b); i++)
        rest = translate(b, n->left, rest);
    return rest;
}

/* At a boundary, exactly one of the last character and the next is a word character. */
static int translate_word_edge(builder *b, bool is_edge, int then)
{
    int word = add_term(b, CHARACTER, WORD_CHARACTERS, ANYTHING);
    int to_word = both(b, word, then), to_other = both(b, negation(b, word), then);
    b->sees_words = true;
    return add_term(b, AFTER_WORD, is_edge ? to_other : to_word, is_edge ? to_word : to_other);
}

static int translate(builder *b, int node, int then)
{
    int others = NOTHING;
    if (!budget_pay(b->work, 1) || has_stopped(b))
        return NOTHING;
    for (; node_at(b, node)->kind == REGEX_SEQUENCE; node = node_at(b, node)->left)
        then = translate(b, node_at(b, node)->right, then);
    const regex_node *n = node_at(b, node);
    switch (n->kind) {
    case REGEX_SET: return add_term(b, CHARACTER, node, then);
    case REGEX_EITHER:
        for (; node_at(b, node)->kind == REGEX_EITHER; node = node_at(b, node)->left)
            others = add_term(b, SPLIT, translate(b, node_at(b, node)->right, then), others);
        return add_term(b, SPLIT, translate(b, node, then), others);
    case REGEX_REPEAT: return translate_repeat(b, n, then);
    case REGEX_BEGIN: return add_term(b, AT_BEGIN, then, 0);
    case REGEX_END: return both(b, AT_END, then);
    case REGEX_AHEAD: return both(b, translate(b, n->left, ANYTHING), then);
    case REGEX_NOT_AHEAD: return both(b, negation(b, translate(b, n->left, ANYTHING)), then);
    case REGEX_WORD_EDGE:
    case REGEX_NOT_WORD_EDGE: return translate_word_edge(b, n->kind == REGEX_WORD_EDGE, then);
    default: return then;
    }
}

/* Derivatives. */

static bool is_word_character(uint32_t c)
{
    return c < 0x80 && (isalnum((int)c) || c == '_');
}

static int compare_to_range(const void *character, const void *range)
{
    uint32_t c = *(const uint32_t *)character;
    const code_range *r = range;
    if (c < r->low)
        return -1;
    return c > r->high ? 1 : 0;
}

static bool set_has(const builder *b, int set, uint32_t c)
{
    if (set < 0)
        return set == WORD_CHARACTERS ? is_word_character(c) : c != END_OF_STRING;
    const regex_node *n = node_at(b, set);
    return n->count && bsearch(&c, BUFFER_ITEMS(&b->forest.ranges, code_range) + n->first, (size_t)n->count,
                               sizeof(code_range), compare_to_range);
}

static int derive(builder *b, int t);

/* The derivative of an ALL_OF list is the ALL_OF of its members' derivatives. A loop such as (a|$)* can lead
 * back to the list without reading a character. Going round so adds no match, so that path gives NOTHING. */
static int derive_all(builder *b, int list)
{
    if (term_at(b, list)->is_deriving)
        return NOTHING;
    term_at(b, list)->is_deriving = true;
    size_t base = b->stack.size;
    int one = ANYTHING, t = list;
    for (; one != NOTHING && term_at(b, t)->kind == ALL_OF; t = term_at(b, t)->b) {
        one = derive(b, term_at(b, t)->a);
        push(b, ALL_OF, one);
    }
    if (one != NOTHING)
        push(b, ALL_OF, derive(b, t));
    term_at(b, list)->is_deriving = false;
    return pop_list(b, ALL_OF, base);
}

/* Pushes the derivative of each alternative in `t`. Terms that this visit has met are skipped, which ends
 * cycles that read no character. */
static void gather(builder *b, int t, int visit)
{
    b->depth++;
    if (b->depth > MAX_DERIVATION_DEPTH)
        b->too_deep = true;
    while (t != NOTHING && term_at(b, t)->visit != visit && budget_pay(b->work, 1) && !has_stopped(b)) {
        buffer_append(&b->saved_visits, &(saved_visit){t, term_at(b, t)->visit}, sizeof(saved_visit));
        term_at(b, t)->visit = visit;
        term now = *term_at(b, t);
        int derived = NOTHING, next = NOTHING; /* a result; a term to go on with, at the same character */
        switch (now.kind) {
        case ANYTHING: derived = ANYTHING; break;
        case AT_END: derived = b->character == END_OF_STRING ? ANYTHING : NOTHING; break;
        case CHARACTER: derived = set_has(b, now.a, b->character) ? now.b : NOTHING; break;
        case AT_BEGIN: next = b->before == BEFORE_IS_NOTHING ? now.a : NOTHING; break;
        case AFTER_WORD: next = b->before == BEFORE_IS_WORD ? now.a : now.b; break;
        case ALL_OF: derived = derive_all(b, t); break;
        case NOT: derived = negation(b, derive(b, now.a)); break;
        default: /* SPLIT and ANY_OF */ gather(b, now.a, visit); next = now.b;
        }
        if (derived != NOTHING)
            push(b, ANY_OF, derived);
        t = next;
    }
    b->depth--;
}

/* What must hold of the rest of the string after b->character, for `t` to hold before it. */
static int derive(builder *b, int t)
{
    size_t base = b->stack.size;
    int first_saved = BUFFER_COUNT(&b->saved_visits, saved_visit);
    b->visits++;
    gather(b, t, b->visits);
    for (int i = BUFFER_COUNT(&b->saved_visits, saved_visit) - 1; i >= first_saved; i--) {
        saved_visit saved = BUFFER_ITEMS(&b->saved_visits, saved_visit)[i];
        term_at(b, saved.term)->visit = saved.visit;
    }
    buffer_truncate(&b->saved_visits, (size_t)first_saved * sizeof(saved_visit));
    return pop_list(b, ANY_OF, base);
}

static formula formula_after(builder *b, formula from, uint32_t character)
{
    b->character = character;
    b->before = from.before;
    return (formula){derive(b, from.term),
                     b->sees_words && is_word_character(character) ? BEFORE_IS_WORD : BEFORE_IS_OTHER};
}

/* The automaton. */

/* A run of characters that no set divides. Runs that all sets treat alike are one equivalence class, and need
 * only one derivative. */
typedef struct {
    code_range characters;
    int alike;  /* the index of the first run of its class */
    int target; /* in such a first run: where it leads from the state that is being built */
} run;

/* Appends, in order and with repeats, each code point (uint32_t) at which a run may begin or the last one
 * ends. The fixed ones are the ends of Unicode, of the word characters and of the surrogates. */
static void list_boundaries(const builder *b, buffer *out)
{
    static const uint32_t FIXED[] = {0,
                                     '0',
                                     '9' + 1,
                                     'A',
                                     '_',
                                     '_' + 1,
                                     'Z' + 1,
                                     'a',
                                     'z' + 1,
                                     FIRST_SURROGATE,
                                     LAST_SURROGATE + 1,
                                     LAST_CODE_POINT + 1};
    buffer_append(out, FIXED, sizeof FIXED);
    for (int i = 0; i < BUFFER_COUNT(&b->forest.ranges, code_range); i++) {
        code_range range = BUFFER_ITEMS(&b->forest.ranges, code_range)[i];
        buffer_append(out, (uint32_t[]){range.low, range.high + 1}, 2 * sizeof(uint32_t));
    }
    if (!out->failed)
        qsort(out->data, out->size / sizeof(int), sizeof(int), ascending);
}

/* Fills `runs` with all code points but the surrogates. A run's signature is a digest of the sets that
 * contain it. */
static void divide_alphabet(builder *b, buffer *runs)
{
    buffer boundaries = {0};
    digest_table signatures = {0};
    int nodes = BUFFER_COUNT(&b->forest.nodes, regex_node);
    list_boundaries(b, &boundaries);
    const uint32_t *at = BUFFER_ITEMS(&boundaries, uint32_t);
    for (int i = 1; !boundaries.failed && i < BUFFER_COUNT(&boundaries, uint32_t) && !has_stopped(b); i++) {
        run r = {{at[i - 1], at[i] - 1}};
        if (at[i - 1] == at[i] || (at[i - 1] >= FIRST_SURROGATE && at[i - 1] <= LAST_SURROGATE))
            continue;
        digest signature = {b->sees_words && is_word_character(r.characters.low), 0};
        budget_pay(b->work, (size_t)nodes);
        for (int node = 0; node < nodes; node++)
            if (node_at(b, node)->kind == REGEX_SET && set_has(b, node, r.characters.low))
                signature = digest_number(signature, node);
        r.alike = table_get(&signatures, signature);
        if (r.alike == NOT_IN_TABLE) {
            r.alike = BUFFER_COUNT(runs, run);
            b->failed |= !table_put(&signatures, signature, r.alike);
        }
        buffer_append(runs, &r, sizeof r);
    }
    b->failed |= boundaries.failed || runs->failed;
    buffer_free(&boundaries);
    table_free(&signatures);
}

/* The formula's state, which is queued if it is new. States count from this automaton's first. */
static int state_of(builder *b, formula f)
{
    digest key = {(uint64_t)f.term, f.before};
    int state = table_get(&b->known_states, key);
    if (state == NOT_IN_TABLE) {
        state = BUFFER_COUNT(&b->formulas, formula);
        buffer_append(&b->formulas, &f, sizeof f);
        b->failed |= !table_put(&b->known_states, key, state);
    }
    return state;
}

/* Builds the DFA of the term `whole`. `start` is the index that its first state gets in `a`. */
static void add_states(builder *b, automata *a, int whole, int start)
{
    buffer alphabet = {0};
    divide_alphabet(b, &alphabet);
    run *runs = BUFFER_ITEMS(&alphabet, run);
    state_of(b, (formula){whole, BEFORE_IS_NOTHING});
    for (int at = 0; at < min_int(BUFFER_COUNT(&b->formulas, formula), MAX_PATTERN_STATES) && !has_stopped(b);
         at++) {
        formula from = BUFFER_ITEMS(&b->formulas, formula)[at];
        size_t edges = a->edges.size;
        automaton_add_state(a, formula_after(b, from, END_OF_STRING).term == ANYTHING ? 0 : NO_LABEL);
        for (int i = 0; i < BUFFER_COUNT(&alphabet, run); i++) {
            if (runs[i].alike == i) {
                formula to = formula_after(b, from, runs[i].characters.low);
                runs[i].target = to.term == NOTHING ? NO_STATE : start + state_of(b, to);
            }
            if (runs[runs[i].alike].target != NO_STATE)
                automaton_add_edge(a, runs[i].characters, runs[runs[i].alike].target);
        }
        budget_pay(b->work, (size_t)BUFFER_COUNT(&alphabet, run) / 2 + (a->edges.size - edges) / 4);
    }
    buffer_free(&alphabet);
}

/* Whether every match must begin at ^, so that no later start needs to be tried. */
static bool is_anchored(const builder *b, int node)
{
    int first = node;
    for (; node_at(b, node)->kind == REGEX_SEQUENCE; node = node_at(b, node)->left)
        first = node_at(b, node)->right;
    return node_at(b, first)->kind == REGEX_BEGIN;
}

static bool build(builder *b, automata *a, const pattern *patterns, int count, int shortest, error *err)
{
    int whole = ANYTHING, start = BUFFER_COUNT(&a->states, automaton_state);
    for (term_kind constant = NOTHING; constant <= AT_END; constant++)
        add_term(b, constant, 0, 0);
    /* The least length is one more operand of the "and": that many characters, and then anything. */
    for (int i = 0; i < shortest && !has_stopped(b); i++)
        whole = add_term(b, CHARACTER, EVERY_CHARACTER, whole);
    for (int i = 0; i < count && !has_stopped(b); i++) {
        int root;
        if (!regex_parse(&b->forest, patterns[i].source, b->work, &root, err))
            return false;
        int found = translate(b, root, ANYTHING);
        if (!is_anchored(b, root))
            found = translate_loop(b, EVERY_CHARACTER, found);
        whole = both(b, whole, patterns[i].negated ? negation(b, found) : found);
    }
    if (!has_stopped(b))
        add_states(b, a, whole, start);
    if (b->too_deep || budget_is_spent(b->work) || BUFFER_COUNT(&b->formulas, formula) > MAX_PATTERN_STATES)
        return fail(err, "is too complex; the limit is %d states", MAX_PATTERN_STATES);
    return (!has_stopped(b) && automaton_finish(a, start)) || out_of_memory(err);
}

bool automaton_of_patterns(automata *a, const pattern *patterns, int count, int shortest, work_budget *work,
                           int *start, error *err)
{
    builder b = {.work = work};
    size_t states = a->states.size, edges = a->edges.size;
    *start = BUFFER_COUNT(&a->states, automaton_state);
    bool ok = build(&b, a, patterns, count, shortest, err);
    if (!ok) {
        buffer_truncate(&a->states, states);
        buffer_truncate(&a->edges, edges);
    }
    regex_forest_free(&b.forest);
    buffer_free(&b.terms);
    buffer_free(&b.stack);
    buffer_free(&b.saved_visits);
    buffer_free(&b.formulas);
    table_free(&b.shared_terms);
    table_free(&b.known_states);
    return ok;
}
