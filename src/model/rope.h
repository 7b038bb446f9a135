/* rope.h - rotary position embedding, with YaRN. These are pure functions, for any thread.
 *
 * Value i of a head pairs with value i + pairs, as in GPT-NeoX. Values from 2 * pairs on are neither turned
 * nor scaled. */
#pragma once

#include "model/shape.h"

typedef struct {
    int pairs;
    double scale;                            /* YaRN's attention factor, on both the cosine and the sine */
    double frequencies[SHAPE_HEAD_SIZE / 2]; /* [pairs] radians for each position */
} rope;

/* One position's rotation of each pair, with the scale multiplied in. It serves every head and layer of
 * its kind. */
typedef struct {
    float cosines[SHAPE_HEAD_SIZE / 2], sines[SHAPE_HEAD_SIZE / 2];
} rope_angles;

void rope_init(rope *r, const rope_settings *settings);
void rope_angles_at(rope_angles *angles, const rope *r, int position);
/* Turns head[SHAPE_HEAD_SIZE] in place. */
void rope_apply(float *head, const rope *r, const rope_angles *angles);
