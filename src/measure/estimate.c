/* estimate.c - sample means and their standard errors. */
#include "measure/estimate.h"

#include <math.h>

/* Two runs of one program differ by about this much, even where the repetitions within each agree. */
#define LEAST_SPEED_NOISE 0.02
#define STANDARD_ERRORS 2

estimate estimate_of(json_object *samples)
{
    double count = (double)json_length(samples), sum = 0, squares = 0;
    for (size_t i = 0; i < json_length(samples); i++) {
        sum += json_object_get_double(json_at(samples, i));
        squares += pow(json_object_get_double(json_at(samples, i)), 2);
    }
    double sample_variance = count > 1 ? fmax(squares - sum * sum / count, 0) / (count - 1) : 0;
    return (estimate){sum / fmax(count, 1), sample_variance / fmax(count, 1)};
}

double estimate_noise(estimate a, estimate b)
{
    return STANDARD_ERRORS * sqrt(a.variance + b.variance);
}

double estimate_speed_noise(estimate a, estimate b)
{
    return fmax(estimate_noise(a, b), LEAST_SPEED_NOISE * a.mean);
}
