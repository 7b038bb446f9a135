/* candidates.c - top-k and top-p without sorting.
 *
 * Both ask one question: going from the likeliest token down, where does the running weight reach an amount?
 * For top-k every weight is 1. Radix selection answers it in at most three rounds, each of which sums the
 * weights by some bits of the logit and keeps only the candidates whose bits are those of the answer.
 *
 * To list the top k of a whole vocabulary, a cheap bound comes first, so that few logits are listed at
 * all. */
#include "engine/candidates.h"

#include "base/numbers.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Logits are tested, and weights summed, this many at a time. */
#define BLOCK 32
/* To find its likeliest tokens, the vocabulary is folded into rows of at least this length. */
#define COLUMNS 2048
/* Radix selection decides this many bits of a logit in each round. */
#define DIGIT_BITS 11
#define DIGITS (1 << DIGIT_BITS)

bool candidates_open(candidate_list *c, int vocabulary)
{
    *c = (candidate_list){.list = malloc((size_t)vocabulary * sizeof *c->list),
                          .weights = malloc((size_t)vocabulary * sizeof *c->weights),
                          .undecided = malloc((size_t)vocabulary * sizeof *c->undecided)};
    return c->list && c->weights && c->undecided;
}

void candidates_close(candidate_list *c)
{
    free(c->list);
    free(c->weights);
    free(c->undecided);
    *c = (candidate_list){0};
}

static inline uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Weights. */

/* exp(x) for x <= 0, within 3e-7 of its value; 0 where that is too small for a normal float. Unlike expf, it
 * has no branch and no call. With x = n ln 2 + r, it is 2^n times the Taylor series of exp(r). */
static inline float exp_of_negative(float x)
{
    const float rounder = 0x1.8p23f; /* adding it leaves a whole number in the low bits */
    const float ln2_head = 0.693359375f, ln2_tail = -2.12194440e-4f; /* n times the head is exact */
    const float log2_e = 1.44269504f;
    /* A mask of all ones or none, in place of a branch. exp(-87) is just above the least normal float. */
    uint32_t in_range = 0u - (x > -87.0f);
    x = float_of(bits_of(x) & in_range);
    float shifted = x * log2_e + rounder, n = shifted - rounder;
    float r = x - n * ln2_head - n * ln2_tail, square = r * r;
    float series = 1 + (r + square * ((1.0f / 2 + r * (1.0f / 6)) +
                                      square * (1.0f / 24 + r * (1.0f / 120) + square * (1.0f / 720))));
    /* The shift moves n into the exponent's field, so adding it multiplies the series by 2^n. */
    return float_of((bits_of(series) + (bits_of(shifted) << 23)) & in_range);
}

/* The inverse of the temperature. It is kept finite, since the peak's 0 times infinity would be NaN. */
static float sharpness_of(weighing how)
{
    return (float)fmin(1 / how.temperature, FLT_MAX);
}

/* Eight running sums, since the compiler may not reorder one into vectors. */
static double sum_of(const float *weights, int count)
{
    double lanes[8] = {0}, total = 0;
    int i = 0;
    for (; i + 8 <= count; i += 8)
        for (int lane = 0; lane < 8; lane++)
            lanes[lane] += weights[i + lane];
    for (; i < count; i++)
        total += weights[i];
    for (int lane = 0; lane < 8; lane++)
        total += lanes[lane];
    return total;
}

double logits_total_weight(const float *logits, int vocabulary, weighing how)
{
    float weights[COLUMNS], sharpness = sharpness_of(how);
    double total = 0;
    for (int first = 0; first < vocabulary; first += COLUMNS) {
        int count = min_int(COLUMNS, vocabulary - first);
        for (int i = 0; i < count; i++)
            weights[i] = exp_of_negative((logits[first + i] - how.peak) * sharpness);
        total += sum_of(weights, count);
    }
    return total;
}

double candidates_weigh(candidate_list *c, weighing how)
{
    const sample_candidate *restrict list = c->list;
    float *restrict weights = c->weights, sharpness = sharpness_of(how);
    for (int i = 0, count = c->count; i < count; i++)
        weights[i] = exp_of_negative((list[i].logit - how.peak) * sharpness);
    return sum_of(weights, c->count);
}

int candidates_token_at(const candidate_list *c, double amount)
{
    assert(c->count > 0);
    int at = 0;
    for (; at + BLOCK < c->count; at += BLOCK) {
        double passed = sum_of(c->weights + at, BLOCK);
        if (passed >= amount)
            break;
        amount -= passed;
    }
    for (; at < c->count - 1; at++) {
        amount -= c->weights[at];
        if (amount <= 0 && c->weights[at] != 0)
            break;
    }
    while (at > 0 && c->weights[at] == 0) /* rounding took us past the last that has any weight */
        at--;
    return c->list[at].token;
}

/* Listing. */

static bool block_reaches(const float *logits, float least)
{
    int reached = 0;
#pragma GCC unroll 1 /* unrolled first, it would not become vectors */
    for (int i = 0; i < BLOCK; i++)
        reached |= logits[i] >= least;
    return reached;
}

int logits_next_from(const float *logits, int vocabulary, int first, float least)
{
    if (first < vocabulary && logits[first] >= least)
        return first;
    while (first + BLOCK <= vocabulary && !block_reaches(logits + first, least))
        first += BLOCK;
    while (first < vocabulary && logits[first] < least)
        first++;
    return first;
}

/* Here and below, an entry is written and then counted or not, since a branch would often be mispredicted. */
void candidates_list_from(candidate_list *c, const float *logits, int vocabulary, float least)
{
    sample_candidate *list = c->list;
    int count = 0;
    for (int first = 0; first < vocabulary; first += BLOCK) {
        int end = min_int(first + BLOCK, vocabulary);
        if (end - first == BLOCK && !block_reaches(logits + first, least))
            continue;
        for (int token = first; token < end; token++) {
            list[count] = (sample_candidate){token, logits[token]};
            count += logits[token] >= least;
        }
    }
    c->count = count;
}

void candidates_drop_below(candidate_list *c, float least)
{
    sample_candidate *list = c->list;
    int kept = 0;
    for (int i = 0, count = c->count; i < count; i++) {
        sample_candidate one = list[i];
        list[kept] = one;
        kept += one.logit >= least;
    }
    c->count = kept;
}

/* Reads the logits as rows of `columns`, the last of which can be short, and writes each column's highest to
 * `peaks`, [columns]. Unlike one running maximum, that becomes vectors. */
static void find_column_peaks(float *restrict peaks, int columns, const float *logits, int vocabulary)
{
    assert(columns <= vocabulary);
    memcpy(peaks, logits, (size_t)columns * sizeof *peaks);
    for (int first = columns; first < vocabulary; first += columns)
        for (int i = 0, count = min_int(columns, vocabulary - first); i < count; i++)
            peaks[i] = logits[first + i] > peaks[i] ? logits[first + i] : peaks[i];
}

float logits_peak(const float *logits, int vocabulary)
{
    float peaks[COLUMNS], peak = logits[0];
    int columns = min_int(vocabulary, COLUMNS);
    find_column_peaks(peaks, columns, logits, vocabulary);
    for (int i = 0; i < columns; i++)
        peak = peaks[i] > peak ? peaks[i] : peak;
    return peak;
}

float candidates_peak(const candidate_list *c)
{
    assert(c->count > 0);
    float peak = c->list[0].logit;
    for (int i = 1; i < c->count; i++)
        peak = c->list[i].logit > peak ? c->list[i].logit : peak;
    return peak;
}

static int likeliest_first(const void *a, const void *b)
{
    const sample_candidate *left = a, *right = b;
    if (left->logit != right->logit)
        return left->logit > right->logit ? -1 : 1;
    return left->token - right->token;
}

void candidates_sort(candidate_list *c)
{
    qsort(c->list, (size_t)c->count, sizeof *c->list, likeliest_first);
}

/* Cutting. */

/* A number that falls as the logit rises. A negative float's bits do that already, and a positive one's do
 * once all but the sign are flipped. Adding 0 turns -0 into +0, so that the two rank alike. */
static inline uint32_t rank_of(float logit)
{
    uint32_t bits = bits_of(logit + 0.0f);
    uint32_t flipped = ((bits >> 31) - 1) >> 1; /* 0x7fffffff if it is positive, else 0 */
    return bits ^ flipped;
}

static inline uint32_t digit_of(float logit, int shift)
{
    return rank_of(logit) >> shift & (DIGITS - 1);
}

/* One round. Of the first `count` undecided places, it keeps those with the digit at which their weight, from
 * the likeliest down, reaches *amount. The likelier ones' weight is taken off *amount. Returns how many are
 * left. */
static int narrow_by_digit(candidate_list *c, int count, int shift, double *amount)
{
    const sample_candidate *list = c->list;
    int *places = c->undecided, left = 0;
    double weights[DIGITS] = {0}, missing = *amount;
    for (int i = 0; i < count; i++)
        weights[digit_of(list[places[i]].logit, shift)] += c->weights[places[i]];
    /* If all of them together weigh too little, the last digit that has any weight is chosen. */
    uint32_t chosen = DIGITS;
    for (uint32_t digit = 0; digit < DIGITS && (chosen == DIGITS || missing > 0); digit++)
        if (weights[digit] > 0) {
            chosen = digit;
            *amount = missing;
            missing -= weights[digit];
        }
    assert(chosen < DIGITS);
    for (int i = 0; i < count; i++) {
        int place = places[i];
        places[left] = place;
        left += digit_of(list[place].logit, shift) == chosen;
    }
    return left;
}

/* The place of the last candidate that it takes, from the likeliest down, to reach the amount. */
static int place_that_reaches(candidate_list *c, double amount)
{
    assert(c->count > 0);
    int count = c->count, at = 0;
    for (int i = 0; i < count; i++)
        c->undecided[i] = i;
    for (int decided = 0; decided < 32 && count > 1; decided += DIGIT_BITS)
        count = narrow_by_digit(c, count, max_int(32 - decided - DIGIT_BITS, 0), &amount);
    /* Those that are left have the same logit, so the list's order decides. */
    for (; at < count - 1; at++) {
        amount -= c->weights[c->undecided[at]];
        if (amount <= 0)
            break;
    }
    return c->undecided[at];
}

void candidates_keep_weight(candidate_list *c, double amount)
{
    sample_candidate *list = c->list;
    int last = place_that_reaches(c, amount), kept = 0;
    uint32_t last_rank = rank_of(list[last].logit);
    for (int i = 0, count = c->count; i < count; i++) {
        sample_candidate one = list[i];
        list[kept] = one;
        /* A tie with the last candidate is kept only up to that one's place. */
        uint32_t rank_limit = i <= last ? last_rank + 1 : last_rank;
        kept += rank_of(one.logit) < rank_limit;
    }
    c->count = kept;
}

static void weigh_equally(candidate_list *c)
{
    for (int i = 0; i < c->count; i++)
        c->weights[i] = 1;
}

void candidates_keep_likeliest(candidate_list *c, int wanted)
{
    weigh_equally(c);
    candidates_keep_weight(c, wanted);
}

/* A logit that the `wanted` likeliest all reach. The k-th highest of the columns' peaks has at least k logits
 * at or above it, and seldom many more. It uses the list as scratch. */
static float bound_for_likeliest(candidate_list *c, const float *logits, int vocabulary, int wanted)
{
    int columns = max_int(COLUMNS, 2 * wanted);
    if (columns > vocabulary / 2)
        return -FLT_MAX;
    float *peaks = c->weights; /* which are free until the list is made */
    find_column_peaks(peaks, columns, logits, vocabulary);
    candidates_list_from(c, peaks, columns, -FLT_MAX);
    weigh_equally(c);
    return c->list[place_that_reaches(c, wanted)].logit;
}

void candidates_list_likeliest(candidate_list *c, const float *logits, int vocabulary, int wanted)
{
    assert(wanted > 0 && wanted < vocabulary);
    candidates_list_from(c, logits, vocabulary, bound_for_likeliest(c, logits, vocabulary, wanted));
    candidates_keep_likeliest(c, wanted);
}
