/* importance.h - llama.cpp's importance matrices, as GGUF or in its older format: each column's mean square
 * input.
 *
 * It owns the open file, and is only read once opened. */
#pragma once

#include "base/buffer.h"
#include "gguf/gguf.h"

/* Zeroed, it covers nothing. */
typedef struct {
    gguf *file;
    buffer older;
} importance;

/* Close it after a failure too. */
bool importance_open(importance *m, const char *path, error *err);
void importance_close(importance *m);

/* Fills `out`, [dims[2]][dims[0]], and sets *covered; or else leaves both. Fails if the entry has another
 * size. */
bool importance_read(const importance *m, const gguf_tensor *t, float *out, bool *covered, error *err);
