/* binder.h - finding tensors by name, and checking their shapes. Private to this folder.
 *
 * A binder lives on the stack of the thread that binds a model. It borrows the file, and owns only `used`.
 * Binding goes on after a failure and gives empty results; the first failure is the one reported. */
#pragma once

#include "model/model.h"

typedef struct {
    const gguf *file;
    bool *used;      /* [file->tensor_count] whether each has been bound */
    char prefix[16]; /* put before every name: empty at first, and then a layer's, such as "blk.3." */
    error *err;
    bool failed;
} binder;

bool binder_open(binder *b, const gguf *file, error *err);

/* Frees the binder. Returns whether everything was bound, and the file has no tensor that is left over. */
bool binder_close(binder *b);

/* Only looks: NULL is not a failure, and the tensor does not count as bound. */
const gguf_tensor *binder_find(const binder *b, const char *name);

/* Sizes are in GGUF's order, with the length of a row first. */
matrix bind_matrix(binder *b, const char *name, int cols, int rows); /* with its scale, if it has one */
matrix bind_unscaled(binder *b, const char *name, int cols, int rows);

/* [count][length], which must be F32. */
const float *bind_vectors(binder *b, const char *name, int length, int count);

static inline const float *bind_vector(binder *b, const char *name, int length)
{
    return bind_vectors(b, name, length, 1);
}

/* Binds all of a layer's tensors. It leaves the layer's prefix in force, so bind those that have
 * none first. */
void bind_layer(binder *b, layer_weights *w, const shape *s, int layer);
