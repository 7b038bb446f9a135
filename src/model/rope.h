/* rope.h - rotary position embedding, with YaRN. Value i of a head pairs with value i + pairs. */
#pragma once

#include "model/shape.h"

typedef struct {
    int pairs;
    double scale; /* on both the cosine and the sine */
    double frequencies[SHAPE_HEAD_SIZE / 2];
} rope;

/* One position's rotation. */
typedef struct {
    float cosines[SHAPE_HEAD_SIZE / 2], sines[SHAPE_HEAD_SIZE / 2];
} rope_angles;

void rope_init(rope *r, const rope_settings *settings);
void rope_angles_at(rope_angles *angles, const rope *r, int position);
void rope_apply(float *head, const rope *r, const rope_angles *angles);
