/* automaton.h - sets of strings, as deterministic finite automata (DFAs) over code points.
 *
 * Patterns, formats and the strings of an enum all become these. They are not minimised, and may have dead
 * states. Each state knows how soon and in how many ways a string can end from it, which is what keeps a mask
 * out of dead ends.
 *
 * A schema_set owns its automata. The thread that compiles it builds them, and they are read-only
 * afterwards. */
#pragma once

#include "chat/schema/budget.h"
#include "chat/schema/characters.h"

#include <assert.h>
#include <limits.h>

#define NO_STATE (-1)
#define NO_LABEL (-1)
#define ENDLESS INT_MAX

typedef struct {
    code_range characters; /* never a surrogate */
    int target;
} automaton_edge;

typedef struct {
    int first_edge, edge_count; /* in `edges`; sorted by character, and disjoint */
    int label;                  /* not negative in an accepting state, and otherwise NO_LABEL */
    int shortest;               /* characters to the nearest accepting state; ENDLESS in a dead state */
    int endings;                /* how many strings it accepts from here; ENDLESS for that many or more */
} automaton_state;

/* Any number of automata, each known by the index of its start state. Zeroed, it is empty. */
typedef struct {
    buffer states; /* automaton_state[] */
    buffer edges;  /* automaton_edge[] */
} automata;

void automata_free(automata *a);

static inline const automaton_state *automaton_at(const automata *a, int state)
{
    assert(state >= 0 && state < BUFFER_COUNT(&a->states, automaton_state));
    return &BUFFER_ITEMS(&a->states, automaton_state)[state];
}

/* NO_STATE if no edge has the character. */
int automaton_next(const automata *a, int state, uint32_t character);

/* The label of the state that the text leads to; NO_LABEL if it is not accepted. The text is valid UTF-8. */
int automaton_label_of(const automata *a, int state, span text);

/* How many strings are accepted from a state that begin with a character in `next`, and have at most `room`
 * characters. Counting stops once it has passed `enough`. The count is exact when the room is 1 or ample.
 * Otherwise it can be too high, but it is zero if there is no such string. */
int64_t automaton_count_endings(const automata *a, int state, code_range next, int room, int enough);

/* True only if no string is in both. It can be false although none is: when both sets are ENDLESS, their
 * strings are very long, or the budget runs out. */
bool automata_are_disjoint(const automata *a, int first, int second, work_budget *work);

/* For building: add each state and then its edges in ascending order, and finish with the start state, which
 * was added first. Finishing works out `shortest` and `endings`, and is false if memory ran out. */
void automaton_add_state(automata *a, int label);
void automaton_add_edge(automata *a, code_range characters, int target);
bool automaton_finish(automata *a, int start);

typedef struct {
    span text; /* valid UTF-8 */
    int label;
} labelled_word;

/* These return the start state, or NO_STATE if memory or the budget ran out. The first builds a trie, and
 * sorts `words` in place. */
int automaton_of_words(automata *a, labelled_word *words, int count, work_budget *work);
int automaton_of_everything(automata *a);
