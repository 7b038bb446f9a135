/* rows.h - rows of weights from one type to another, by way of f32.
 *
 * It borrows everything. The thread that may run the pool calls it. */
#pragma once

#include "base/pool.h"
#include "gguf/types.h"

typedef struct {
    const uint8_t *in;    /* [rows][cols], as `from` */
    uint8_t *out;         /* [rows][cols], as `to` */
    tensor_type from, to; /* `to` is a float type or Q8_0, or else has passed encoding_prepare */
    int cols;
    size_t rows;
    const float *importance; /* [cols], or NULL */
    const float *scale;      /* what to multiply every value by, or NULL */
} conversion;

/* Fails if a value is not finite. */
bool convert_rows(const conversion *c, pool *threads, error *err);
