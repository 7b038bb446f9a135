#include "engine/speculation/controller.h"

#include "base/numbers.h"

/* Estimates are noisy, so a draft must promise a little more than nothing. */
#define MARGIN 1.02

static draft_choice choose(step_outlook outlook, const double *chances, const timings *drafting, double spent)
{
    draft_choice best = {
        0, 0, MARGIN * outlook.tokens / (timings_expect(outlook.steps, outlook.rows) + spent + 1e-12)};
    double reach = 1, tokens = 0;
    for (int count = 1; count <= outlook.most; count++) {
        reach *= chances[count - 1];
        tokens += reach;
        double seconds = timings_expect(outlook.steps, outlook.rows + count) + spent +
                         (drafting ? timings_expect(drafting, count) : 0);
        double rate = (outlook.tokens + tokens) / (seconds + 1e-12);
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
