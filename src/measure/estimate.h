/* estimate.h - the mean of repeated measurements, and how far apart two such means must be to differ. Pure
 * functions. */
#pragma once

#include "base/json.h"

typedef struct {
    double mean;
    double variance; /* of the mean, so the square of its standard error; 0 for a single sample */
} estimate;

/* `samples` is an array of numbers. */
estimate estimate_of(json_object *samples);

/* Two standard errors of their difference. */
double estimate_noise(estimate a, estimate b);

/* The same for speeds, where it is at least 2% of the first. */
double estimate_speed_noise(estimate a, estimate b);
