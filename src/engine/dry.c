/* dry.c - in three steps: find how many of the last tokens have no breaker, find every earlier place where
 * the end of those came before, and penalise the token that followed each. The search is linear in the
 * window. Breakers are matched as text, so one can begin in an earlier token or end inside a token. */
#include "engine/dry.h"

#include "base/numbers.h"
#include "text/vocabulary.h"

#include <assert.h>
#include <math.h>

/* Beyond any logit, and still far from overflowing one. */
#define GREATEST_PENALTY 1e30

bool dry_add_breaker(buffer *breakers, span text, error *err)
{
    int count = 0;
    for (span rest = buffer_span(breakers); rest.size; span_take_until(&rest, 0))
        count++;
    if (count == DRY_MAX_BREAKERS)
        return fail(err, "there can be at most %d breakers", DRY_MAX_BREAKERS);
    if (text.size > DRY_LONGEST_BREAKER || memchr(text.data, 0, text.size))
        return fail(err, "a breaker has at most %d bytes, and no NUL", DRY_LONGEST_BREAKER);
    if (text.size > 0) {
        buffer_add(breakers, text);
        buffer_append(breakers, "", 1);
    }
    return true;
}

/* Whether the text of the tokens ends with `breaker`, when the last of them is cut to its `head`. */
static bool spells(const vocabulary *v, const int *tokens, int count, span head, span breaker)
{
    while (breaker.size > head.size) {
        if (count == 1 || !span_ends_with(breaker, head))
            return false;
        breaker.size -= head.size;
        count--;
        head = vocabulary_bytes(v, tokens[count - 1]);
    }
    return span_ends_with(head, breaker);
}

/* Whether a breaker ends within the last of the tokens. */
static bool ends_a_breaker(const dry_settings *d, const vocabulary *v, const int *tokens, int count)
{
    span bytes = vocabulary_bytes(v, tokens[count - 1]);
    for (span rest = d->breakers; rest.size;) {
        span breaker = span_take_until(&rest, 0);
        for (size_t size = 1; size <= bytes.size; size++)
            if (bytes.data[size - 1] == breaker.data[breaker.size - 1] &&
                spells(v, tokens, count, span_head(bytes, size), breaker))
                return true;
    }
    return false;
}

/* Finds where the history's last `least` to `longest` tokens came before. For each token that followed such a
 * match, `repeats`, [vocabulary], gets one more than the greatest length, so that 0 can mean none.
 *
 * This is the Z algorithm, run backwards. The match that reaches furthest back spans the distances from
 * `near` to `far`, and within it, matches mirror those at the history's end. */
static void find_repeats(const int *history, int length, int longest, int least, int *repeats)
{
    assert(longest <= DRY_LONGEST_REPEAT);
    int last = length - 1;
    int matched[DRY_LONGEST_REPEAT]; /* the length of the match at each distance from the end */
    for (int distance = 1, near = 0, far = 0; distance < length; distance++) {
        int count = distance < far ? min_int(matched[distance - near], far - distance) : 0;
        while (count < longest && distance + count < length &&
               history[last - count] == history[last - distance - count])
            count++;
        if (distance + count > far) {
            near = distance;
            far = distance + count;
        }
        if (distance < longest)
            matched[distance] = count;
        int follower = history[last - distance + 1];
        if (count >= least)
            repeats[follower] = max_int(repeats[follower], count + 1);
    }
}

void dry_penalise(const dry_settings *d, const vocabulary *v, const int *history, int length, float *logits,
                  int *scratch)
{
    if (d->window >= 0 && length > d->window) {
        history += length - d->window;
        length = d->window;
    }
    if (d->multiplier == 0 || length <= d->allowed_length)
        return;
    int unbroken = 0;
    while (unbroken < min_int(length, DRY_LONGEST_REPEAT) &&
           !ends_a_breaker(d, v, history, length - unbroken))
        unbroken++;
    if (unbroken < d->allowed_length)
        return;
    find_repeats(history, length, unbroken, d->allowed_length, scratch);
    for (const int *token = history; token < history + length; token++) {
        if (scratch[*token] == 0)
            continue;
        double penalty = d->multiplier * pow(d->base, scratch[*token] - 1 - d->allowed_length);
        if (!ends_a_breaker(d, v, token, 1))
            logits[*token] -= (float)fmax(fmin(penalty, GREATEST_PENALTY), -GREATEST_PENALTY);
        scratch[*token] = 0;
    }
}
