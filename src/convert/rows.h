/* rows.h - rows of weights from one type to another, on all threads. */
#pragma once

#include "base/pool.h"
#include "gguf/types.h"

typedef struct {
    const uint8_t *in;
    uint8_t *out;
    tensor_type from, to; /* prepared for encoding */
    int cols;
    size_t rows;
    const float *importance; /* [cols], or NULL */
    const float *scale;      /* what to multiply every value by, or NULL */
} conversion;

/* Fails if a value is not finite. */
bool convert_rows(const conversion *c, pool *threads, error *err);
