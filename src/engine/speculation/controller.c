#include "engine/speculation/controller.h"

#include "base/numbers.h"

#include <assert.h>

/* Estimates are noisy, so a draft must promise a little more than nothing. */
#define MARGIN 1.02

/* Keeps a rate finite while no time has been measured. */
#define TINY_SECONDS 1e-12

/* Tries every length. `chances` is [outlook.most]: that of each token being right if all before it are.
 * Drafting has cost `spent` seconds, and will cost what `drafting` says unless that is NULL. Until a step has
 * been timed, only the least length is chosen. */
static draft_choice choose(step_outlook outlook, const double *chances, const timings *drafting, double spent)
{
    assert(outlook.most <= MAX_DRAFT);
    double without_draft = timings_expect(outlook.steps, outlook.rows) + spent;
    draft_choice best = {.rate = MARGIN * outlook.tokens / (without_draft + TINY_SECONDS)};
    double all_right = 1, tokens = 0;
    for (int count = 1; count <= outlook.most; count++) {
        all_right *= chances[count - 1];
        tokens += all_right;
        double seconds = timings_expect(outlook.steps, outlook.rows + count) + spent +
                         (drafting ? timings_expect(drafting, count) : 0);
        double rate = (outlook.tokens + tokens) / (seconds + TINY_SECONDS);
        if (count <= outlook.least || (rate > best.rate && outlook.steps->unit > 0))
            best = (draft_choice){count, tokens, rate};
    }
    return best;
}

draft_choice controller_choose_length(step_outlook outlook, const track_record *r, const timings *drafting)
{
    double chances[MAX_DRAFT];
    for (int i = 0; i < MAX_DRAFT; i++)
        chances[i] = record_chance(r);
    return choose(outlook, chances, drafting, 0);
}

draft_choice controller_choose_part(step_outlook outlook, const track_record *r, const proposal *p,
                                    double spent)
{
    double chances[MAX_DRAFT] = {0};
    outlook.most = min_int(outlook.most, p->count);
    for (int i = 0; i < outlook.most; i++)
        chances[i] = record_chance_at(r, p->confidences[i]);
    return choose(outlook, chances, NULL, spent);
}
