#include "device/gpu/sharing.h"

#include <math.h>
#include <stdlib.h>

static int by_rising_demand(const void *a, const void *b)
{
    return expert_demand_order(b, a);
}

int sharing_split(expert_demand *missing, int count, int extra, expert_costs costs, bool pinned)
{
    /* Seconds of the CPU's: to stage one upload, which reads and writes it, and to compute those taken. */
    double staging = pinned ? 0 : 2 * costs.read, computing = 0, shortest = INFINITY;
    int best = 0;
    qsort(missing, (size_t)count, sizeof *missing, by_rising_demand);
    for (int taken = 0; taken <= count; taken++) {
        int sent = count - taken + extra;
        double seconds = fmax(computing + sent * staging, sent * costs.upload);
        if (seconds < shortest) {
            shortest = seconds;
            best = taken;
        }
        if (taken < count)
            computing += fmax(costs.read, missing[taken].demand * costs.multiply);
    }
    return best;
}
