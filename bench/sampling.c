/* Times one draw from a vocabulary of Laguna's size, for several settings.
 *
 * "Peaked" logits have a long tail and a few likely tokens, as a trained model's do. "Flat" ones leave nearly
 * every token in the running, which is the worst case. Figures are medians, in milliseconds. */
#include "base/clock.h"
#include "base/numbers.h"
#include "engine/sampler.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define VOCABULARY 100352
#define ROUNDS 31

static const struct {
    int top_k;
    double top_p, min_p;
} SETTINGS[] = {{20, 1, 0},   {40, 0.95, 0.05}, {1000, 0.95, 0}, {0, 0.95, 0},
                {0, 1, 0.05}, {0, 0.95, 0.05},  {0, 1, 0}};

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_milliseconds(sampler *s, bool peaked)
{
    static float logits[VOCABULARY];
    double seconds[ROUNDS];
    rng random = {1};
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < VOCABULARY; i++)
            logits[i] = (float)(peaked ? -2 * log(1 - rng_uniform(&random)) : rng_uniform(&random));
        double started = clock_seconds();
        sampler_draw(s, logits, NULL);
        seconds[round] = clock_seconds() - started;
    }
    qsort(seconds, ROUNDS, sizeof *seconds, ascending);
    return 1e3 * seconds[ROUNDS / 2];
}

int main(void)
{
    printf("top-k  top-p  min-p  peaked    flat\n");
    for (int i = 0; i < COUNT_OF(SETTINGS); i++) {
        sampling settings = SAMPLING_DEFAULTS;
        settings.top_k = SETTINGS[i].top_k;
        settings.top_p = SETTINGS[i].top_p;
        settings.min_p = SETTINGS[i].min_p;
        sampler s;
        error err;
        if (!sampler_open(&s, &settings, VOCABULARY, &err)) {
            fprintf(stderr, "%s\n", err.message);
            return 1;
        }
        double peaked = median_milliseconds(&s, true), flat = median_milliseconds(&s, false);
        printf("%5d %6.2f %6.2f %7.3f %7.3f\n", settings.top_k, settings.top_p, settings.min_p, peaked, flat);
        sampler_close(&s);
    }
    return 0;
}
