#include "engine/speculation/lookup.h"

#include "base/numbers.h"

#include <assert.h>

#define SHORTEST_MATCH 3
/* A match of this many tokens ends the search, which goes from the newest place back. */
#define CONVINCING_MATCH 32
/* The confidence is a half where the match is this much longer than the shortest. */
#define HALF_CONFIDENCE 6

/* How many tokens before `place` equal those before the end. */
static int match_at(const int *tokens, int length, int place)
{
    int matched = 0;
    while (matched < min_int(place, CONVINCING_MATCH) &&
           tokens[place - 1 - matched] == tokens[length - 1 - matched])
        matched++;
    return matched;
}

proposal lookup_propose(const int *tokens, int length, int most, int *source)
{
    assert(most <= MAX_DRAFT);
    int longest = *source < length ? match_at(tokens, length, *source) : 0;
    for (int place = length - 1; place >= SHORTEST_MATCH && longest < CONVINCING_MATCH; place--) {
        int matched = tokens[place - 1] == tokens[length - 1] ? match_at(tokens, length, place) : 0;
        if (matched > longest) {
            longest = matched;
            *source = place;
        }
    }
    proposal p = {.count = longest < SHORTEST_MATCH ? 0 : most};
    for (int i = 0; i < p.count; i++) {
        float matched = (float)(longest + i - SHORTEST_MATCH);
        /* A copy that runs past the end goes on from its own output, which continues a cycle. */
        p.tokens[i] = *source + i < length ? tokens[*source + i] : p.tokens[*source + i - length];
        p.confidences[i] = matched / (matched + HALF_CONFIDENCE);
    }
    return p;
}
