/* rope.c - RoPE's frequencies and rotations. */
#include "model/rope.h"

#include <assert.h>
#include <math.h>

/* The index, as a real number, of the pair that turns `rotations` times over the original context. */
static double pair_with_rotations(const rope_settings *s, double rotations)
{
    return s->dims * log(s->original_context / (2 * M_PI * rotations)) / (2 * log(s->base));
}

/* YaRN leaves alone the fast pairs, which turn more than beta_fast times over the original context. It
 * divides by its factor the frequencies of those that turn fewer than beta_slow times, and blends the two for
 * the pairs between. */
void rope_init(rope *r, const rope_settings *s)
{
    assert(s->dims % 2 == 0 && s->dims <= SHAPE_HEAD_SIZE);
    *r = (rope){.pairs = s->dims / 2, .scale = 1 + 0.1 * log(s->factor)};
    for (int i = 0; i < r->pairs; i++)
        r->frequencies[i] = pow(s->base, -2.0 * i / s->dims);
    if (s->factor == 1)
        return;
    double low = fmax(floor(pair_with_rotations(s, s->beta_fast)), 0);
    double high = fmin(ceil(pair_with_rotations(s, s->beta_slow)), s->dims - 1);
    for (int i = 0; i < r->pairs; i++) {
        double ramp = fmin(fmax((i - low) / fmax(high - low, 1e-3), 0), 1);
        r->frequencies[i] *= 1 - ramp + ramp / s->factor;
    }
}

void rope_angles_at(rope_angles *angles, const rope *r, int position)
{
    for (int i = 0; i < r->pairs; i++) {
        double angle = position * r->frequencies[i]; /* in f32 it is off by 0.03 near position 1e6 */
        angles->cosines[i] = (float)(r->scale * cos(angle));
        angles->sines[i] = (float)(r->scale * sin(angle));
    }
}

void rope_apply(float *head, const rope *r, const rope_angles *angles)
{
    float *restrict first = head, *restrict second = head + r->pairs;
    for (int i = 0; i < r->pairs; i++) {
        float x = first[i], y = second[i];
        first[i] = x * angles->cosines[i] - y * angles->sines[i];
        second[i] = x * angles->sines[i] + y * angles->cosines[i];
    }
}
