/* automaton.c - running and comparing DFAs, counting their strings, and building tries.
 *
 * A state's edges are sorted ranges, which are searched by bisection. Finishing an automaton makes two passes
 * backwards from the accepting states: a breadth-first search for `shortest`, and a topological one for
 * `endings`. */
#include "chat/schema/automaton.h"

#include "base/numbers.h"
#include "base/shortage.h"

#include <assert.h>
#include <stdlib.h>

#define LONGEST_COMPARED 1024 /* characters, for each of which the comparison recurses */

void automata_free(automata *a)
{
    buffer_free(&a->states);
    buffer_free(&a->edges);
}

static const automaton_edge *edge_at(const automata *a, int index)
{
    return &BUFFER_ITEMS(&a->edges, automaton_edge)[index];
}

static int end_of_edges(const automaton_state *s)
{
    return s->first_edge + s->edge_count;
}

/* The first of a state's edges that does not end below the character. */
static int find_edge(const automata *a, const automaton_state *s, uint32_t character)
{
    int low = s->first_edge, high = end_of_edges(s);
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (edge_at(a, middle)->characters.high < character)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

int automaton_next(const automata *a, int state, uint32_t character)
{
    const automaton_state *s = automaton_at(a, state);
    int edge = find_edge(a, s, character);
    return edge < end_of_edges(s) && edge_at(a, edge)->characters.low <= character ? edge_at(a, edge)->target
                                                                                   : NO_STATE;
}

int automaton_label_of(const automata *a, int state, span text)
{
    while (state != NO_STATE && text.size)
        state = automaton_next(a, state, take_code_point(&text));
    return state == NO_STATE ? NO_LABEL : automaton_at(a, state)->label;
}

/* How many characters are in both; zero or less if none is. */
static int64_t overlap(code_range a, code_range b)
{
    return (int64_t)(a.high < b.high ? a.high : b.high) - (a.low > b.low ? a.low : b.low) + 1;
}

int64_t automaton_count_endings(const automata *a, int state, code_range next, int room, int enough)
{
    const automaton_state *s = automaton_at(a, state);
    int64_t count = 0;
    if (next.low > next.high)
        return 0;
    for (int i = find_edge(a, s, next.low);
         i < end_of_edges(s) && edge_at(a, i)->characters.low <= next.high && count <= enough; i++) {
        const automaton_state *target = automaton_at(a, edge_at(a, i)->target);
        int endings = room == 1 ? 1 : target->endings;
        if (target->shortest < room)
            count += overlap(edge_at(a, i)->characters, next) * endings;
    }
    return count;
}

/* A depth-first walk of the product automaton. It keeps no set of visited pairs, and so gives up where both
 * sides may have cycles. */
static bool have_no_common_ending(const automata *a, int first, int second, int depth, work_budget *work)
{
    const automaton_state *x = automaton_at(a, first), *y = automaton_at(a, second);
    if (x->endings == 0 || y->endings == 0)
        return true;
    if ((x->label != NO_LABEL && y->label != NO_LABEL) || (x->endings == ENDLESS && y->endings == ENDLESS) ||
        depth == LONGEST_COMPARED || !budget_pay(work, (size_t)x->edge_count + (size_t)y->edge_count))
        return false;
    for (int i = x->first_edge, j = y->first_edge; i < end_of_edges(x) && j < end_of_edges(y);) {
        const automaton_edge *left = edge_at(a, i), *right = edge_at(a, j);
        if (overlap(left->characters, right->characters) > 0 &&
            !have_no_common_ending(a, left->target, right->target, depth + 1, work))
            return false;
        if (left->characters.high < right->characters.high)
            i++;
        else
            j++;
    }
    return true;
}

bool automata_are_disjoint(const automata *a, int first, int second, work_budget *work)
{
    return have_no_common_ending(a, first, second, 0, work);
}

void automaton_add_state(automata *a, int label)
{
    automaton_state state = {BUFFER_COUNT(&a->edges, automaton_edge), 0, label, ENDLESS, 0};
    buffer_append(&a->states, &state, sizeof state);
}

void automaton_add_edge(automata *a, code_range characters, int target)
{
    if (a->states.failed || a->edges.failed)
        return;
    automaton_state *s =
        &BUFFER_ITEMS(&a->states, automaton_state)[BUFFER_COUNT(&a->states, automaton_state) - 1];
    automaton_edge *last =
        s->edge_count ? &BUFFER_ITEMS(&a->edges, automaton_edge)[end_of_edges(s) - 1] : NULL;
    assert(!last || last->characters.high < characters.low);
    if (last && last->target == target && last->characters.high + 1 == characters.low) {
        last->characters.high = characters.high;
        return;
    }
    buffer_append(&a->edges, &(automaton_edge){characters, target}, sizeof(automaton_edge));
    s->edge_count++;
}

/* One automaton's edges, turned round: each state has a linked list of the edges into it. States and edges
 * are numbered from that automaton's first. */
typedef struct {
    automaton_state *states; /* [count] */
    const automaton_edge *edges;
    int count;
    int *first_in; /* [count] the first edge into each state, or -1 */
    int *queue;    /* [count] */
    int *waiting;  /* [count] how many of a state's edges lead to live states that are not counted yet */
    int *next_in;  /* [edges] the next edge into the same state, or -1 */
    int *source;   /* [edges] the state that each leaves */
} reversed;

/* Sets `shortest`. It meets each edge into a live state once, and so fills `waiting` too. */
static void find_shortest(const reversed *r)
{
    int queued = 0;
    for (int i = 0; i < r->count; i++)
        if (r->states[i].label != NO_LABEL) {
            r->states[i].shortest = 0;
            r->queue[queued++] = i;
        }
    for (int at = 0; at < queued; at++)
        for (int edge = r->first_in[r->queue[at]]; edge >= 0; edge = r->next_in[edge]) {
            automaton_state *from = &r->states[r->source[edge]];
            r->waiting[r->source[edge]]++;
            if (from->shortest == ENDLESS) {
                from->shortest = r->states[r->queue[at]].shortest + 1;
                r->queue[queued++] = r->source[edge];
            }
        }
}

/* Sets `endings`, by Kahn's algorithm: a state is counted once all its live targets are. Those that never are
 * lead into a cycle, and so have endless strings. */
static void count_endings(const reversed *r)
{
    int queued = 0;
    for (int i = 0; i < r->count; i++) {
        r->states[i].endings = r->states[i].label != NO_LABEL ? 1 : 0;
        if (r->states[i].endings && r->waiting[i] == 0)
            r->queue[queued++] = i;
    }
    for (int at = 0; r->edges && at < queued; at++)
        for (int edge = r->first_in[r->queue[at]]; edge >= 0; edge = r->next_in[edge]) {
            automaton_state *from = &r->states[r->source[edge]];
            code_range characters = r->edges[edge].characters;
            int64_t sum = from->endings + overlap(characters, characters) * r->states[r->queue[at]].endings;
            from->endings = sum < ENDLESS ? (int)sum : ENDLESS;
            r->waiting[r->source[edge]]--;
            if (r->waiting[r->source[edge]] == 0)
                r->queue[queued++] = r->source[edge];
        }
    for (int i = 0; i < r->count; i++)
        if (r->waiting[i])
            r->states[i].endings = ENDLESS;
}

bool automaton_finish(automata *a, int start)
{
    if (a->states.failed || a->edges.failed)
        return false;
    automaton_state *states = BUFFER_ITEMS(&a->states, automaton_state) + start;
    int first_edge = states->first_edge;
    size_t count = (size_t)(BUFFER_COUNT(&a->states, automaton_state) - start);
    size_t edges = (size_t)(BUFFER_COUNT(&a->edges, automaton_edge) - first_edge);
    int *scratch = calloc(3 * count + 2 * edges, sizeof *scratch);
    if (!scratch) {
        shortage_note();
        a->states.failed = true;
        return false;
    }
    reversed r = {states,
                  edges ? edge_at(a, first_edge) : NULL,
                  (int)count,
                  .first_in = scratch,
                  .queue = scratch + count,
                  .waiting = scratch + 2 * count,
                  .next_in = scratch + 3 * count,
                  .source = scratch + 3 * count + edges};
    memset(r.first_in, -1, count * sizeof *r.first_in);
    for (int i = 0; i < r.count; i++)
        for (int edge = states[i].first_edge; edge < end_of_edges(&states[i]); edge++) {
            int own = edge - first_edge, target = edge_at(a, edge)->target - start;
            assert(target >= 0 && target < r.count);
            r.source[own] = i;
            r.next_in[own] = r.first_in[target];
            r.first_in[target] = own;
        }
    find_shortest(&r);
    count_endings(&r);
    free(scratch);
    return true;
}

static int in_order(const void *a, const void *b)
{
    return span_compare(((const labelled_word *)a)->text, ((const labelled_word *)b)->text);
}

/* A state of a trie: the sorted words from `first` up to `end`, which share their first `depth` bytes. */
typedef struct {
    int first, end;
    size_t depth;
} word_group;

int automaton_of_words(automata *a, labelled_word *words, int count, work_budget *work)
{
    int start = BUFFER_COUNT(&a->states, automaton_state);
    buffer groups = {0};
    if (count)
        qsort(words, (size_t)count, sizeof *words, in_order);
    /* The groups are a breadth-first queue, and group i becomes the state start + i. */
    buffer_append(&groups, &(word_group){0, count, 0}, sizeof(word_group));
    for (int at = 0; at < BUFFER_COUNT(&groups, word_group) && !budget_is_spent(work); at++) {
        word_group g = BUFFER_ITEMS(&groups, word_group)[at];
        int label = NO_LABEL;
        budget_pay(work, 16 + (size_t)(g.end - g.first));
        while (g.first < g.end && words[g.first].text.size == g.depth)
            label = words[g.first++].label;
        automaton_add_state(a, label);
        while (g.first < g.end) {
            span rest = span_from(words[g.first].text, g.depth), after = rest;
            uint32_t character = take_code_point(&after);
            span spelled = span_head(rest, rest.size - after.size);
            word_group next = {g.first, g.first, g.depth + spelled.size};
            while (next.end < g.end && span_starts_with(span_from(words[next.end].text, g.depth), spelled))
                next.end++;
            automaton_add_edge(a, (code_range){character, character},
                               start + BUFFER_COUNT(&groups, word_group));
            buffer_append(&groups, &next, sizeof next);
            g.first = next.end;
        }
    }
    a->states.failed |= groups.failed;
    buffer_free(&groups);
    return !budget_is_spent(work) && automaton_finish(a, start) ? start : NO_STATE;
}

int automaton_of_everything(automata *a)
{
    int start = BUFFER_COUNT(&a->states, automaton_state);
    automaton_add_state(a, 0);
    automaton_add_edge(a, (code_range){0, FIRST_SURROGATE - 1}, start);
    automaton_add_edge(a, (code_range){LAST_SURROGATE + 1, LAST_CODE_POINT}, start);
    return automaton_finish(a, start) ? start : NO_STATE;
}
