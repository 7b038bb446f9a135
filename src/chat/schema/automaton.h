/* automaton.h - sets of strings, as deterministic automata over code points.
 *
 * Patterns, formats, the strings of an enum and the names of properties all become these. Each state knows
 * how soon and in how many ways a string can end from it, which is what keeps a mask out of dead ends. */
#pragma once

#include "chat/schema/budget.h"
#include "chat/schema/characters.h"

#include <limits.h>

#define NO_STATE (-1)
#define NO_LABEL (-1)
#define ENDLESS INT_MAX

typedef struct {
    code_range characters; /* never a surrogate */
    int target;
} automaton_edge;

typedef struct {
    int first_edge, edge_count; /* sorted, and apart */
    int label;                  /* of the string that ends here, or NO_LABEL if none does */
    int shortest;               /* characters to the nearest end; ENDLESS if there is none */
    int endings;                /* how many strings go on from here; ENDLESS for that many or more */
} automaton_state;

/* Any number of automata, each known by its first state. Zeroed, it is empty. */
typedef struct {
    buffer states, edges;
} automata;

void automata_free(automata *a);

static inline const automaton_state *automaton_at(const automata *a, int state)
{
    return &BUFFER_ITEMS(&a->states, automaton_state)[state];
}

/* NO_STATE where no edge leads on. The text is valid UTF-8. */
int automaton_next(const automata *a, int state, uint32_t character);
int automaton_label_of(const automata *a, int state, span text);

/* How many strings go on from a state with one of these characters, counting no further than past `enough`.
 * They may have `room` characters more, that first one included. The count is exact when the room is 1 or
 * ample, and otherwise errs upwards, but never from zero. */
int64_t automaton_count_endings(const automata *a, int state, code_range next, int room, int enough);

/* True only if no string is in both. It may be false although none is, unless one set is finite. */
bool automata_are_disjoint(const automata *a, int first, int second, work_budget *work);

/* For building: add each state and then its edges in order, and finish with the first state's index.
 * Finishing is false if memory ran out. */
void automaton_add_state(automata *a, int label);
void automaton_add_edge(automata *a, code_range characters, int target);
bool automaton_finish(automata *a, int start);

typedef struct {
    span text; /* valid UTF-8 */
    int label;
} labelled_word;

/* These return the first state, or NO_STATE if memory or the budget ran out. The words get sorted. */
int automaton_of_words(automata *a, labelled_word *words, int count, work_budget *work);
int automaton_of_everything(automata *a);
