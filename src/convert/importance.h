/* importance.h - llama.cpp's importance matrices, as GGUF or in its older format. They give the mean square
 * of each column's input, so that quantizing can spend its precision where an error costs most.
 *
 * It owns the open file. Once open it is only read, so any thread may look. */
#pragma once

#include "base/buffer.h"
#include "gguf/gguf.h"

/* Zeroed, it covers nothing. */
typedef struct {
    gguf *file;   /* NULL if it is in the older format */
    buffer older; /* the whole file, in that case */
} importance;

/* Close it after a failure too. */
bool importance_open(importance *m, const char *path, error *err);
void importance_close(importance *m);

/* If the matrix has an entry for the tensor, fills `out`, [experts][columns], and sets *covered. Otherwise it
 * leaves both. Fails if the entry has another size or impossible values. */
bool importance_read(const importance *m, const gguf_tensor *t, float *out, bool *covered, error *err);
