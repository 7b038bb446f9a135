/* candidates.h - the tokens that are still in the running for a draw.
 *
 * Sorting a vocabulary of 100,352 takes longer than a GPU's step, so nothing here sorts a long list. Passes
 * over all logits are plain loops that the compiler turns into vectors, and a list is cut by radix selection.
 * Of two tokens with the same logit, the lower counts as the likelier. `logits` is always [vocabulary], and
 * finite.
 *
 * A list owns its arrays, and only candidates_open allocates. One thread at a time uses it. */
#pragma once

#include <stdbool.h>

typedef struct {
    int token;
    float logit;
} sample_candidate;

/* A token's weight is exp((logit - peak) / temperature). */
typedef struct {
    float peak; /* no logit is above it */
    double temperature;
} weighing;

typedef struct {
    int count;
    sample_candidate *list; /* [vocabulary], as are the next two. Equal logits are in their tokens' order */
    float *weights;         /* one for each entry of the list, as of the last candidates_weigh */
    int *undecided;         /* scratch: places in the list */
} candidate_list;

/* False if there is no memory. Close them after a failure too. */
bool candidates_open(candidate_list *c, int vocabulary);
void candidates_close(candidate_list *c);

/* Lists the tokens whose logit is `least` or more. */
void candidates_list_from(candidate_list *c, const float *logits, int vocabulary, float least);

/* Lists the `wanted` likeliest, which are fewer than the vocabulary. */
void candidates_list_likeliest(candidate_list *c, const float *logits, int vocabulary, int wanted);

/* Cuts the list to its `wanted` likeliest, in the order that they had. At least one is kept. */
void candidates_keep_likeliest(candidate_list *c, int wanted);

void candidates_drop_below(candidate_list *c, float least);

/* Puts the likeliest first. It is slow for a long list. */
void candidates_sort(candidate_list *c);

/* The highest logit in a list that is not empty. */
float candidates_peak(const candidate_list *c);

/* Fills `weights`, and returns their total. */
double candidates_weigh(candidate_list *c, weighing how);

/* These two follow a weighing, with no change to the list in between. */

/* Keeps the fewest of the likeliest that together weigh `amount`. That is at least one, and all of them if
 * they weigh less. */
void candidates_keep_weight(candidate_list *c, double amount);

/* The token at which the list's running total of weight reaches `amount`. */
int candidates_token_at(const candidate_list *c, double amount);

/* The highest logit and the total weight of the whole vocabulary. These need no list. */
float logits_peak(const float *logits, int vocabulary);
double logits_total_weight(const float *logits, int vocabulary, weighing how);

/* The first token, from `first` on, whose logit is `least` or more; else `vocabulary`. */
int logits_next_from(const float *logits, int vocabulary, int first, float least);
