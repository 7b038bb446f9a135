#include "engine/dry.h"

#include "base/numbers.h"
#include "text/vocabulary.h"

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
    buffer_add(breakers, text);
    buffer_append(breakers, "", text.size > 0);
    return true;
}

/* Whether the text of the tokens ends with `breaker`, when the last of them is cut to its `head`. */
static bool spells(const vocabulary *v, const int *tokens, int count, span head, span breaker)
{
    while (breaker.size > head.size) {
        if (count == 1 || !span_ends_with(breaker, head))
            return false;
        breaker.size -= head.size;
        head = vocabulary_bytes(v, tokens[--count - 1]);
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

/* For each token that followed a repeat of the last `longest` tokens or fewer, `repeats` gets one more than
 * the greatest such length. This is the Z algorithm, run backwards: the match that reaches furthest back
 * spans the distances from `near` to `far`, and within it, matches mirror those at the history's end. */
static void find_repeats(const int *history, int length, int longest, int least, int *repeats)
{
    const int *last = history + length - 1;
    int matched[DRY_LONGEST_REPEAT]; /* by distance from the end */
    for (int distance = 1, near = 0, far = 0; distance < length; distance++) {
        int count = distance < far ? min_int(matched[distance - near], far - distance) : 0;
        while (count < longest && distance + count < length && last[-count] == last[-distance - count])
            count++;
        if (distance + count > far) {
            near = distance;
            far = distance + count;
        }
        if (distance < longest)
            matched[distance] = count;
        if (count >= least)
            repeats[last[1 - distance]] = max_int(repeats[last[1 - distance]], count + 1);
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
