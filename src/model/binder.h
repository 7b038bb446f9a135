/* binder.h - finding tensors by name, and checking their shapes. Private to this folder.
 *
 * Binding goes on after a failure and gives empty results; the first failure is the one reported. */
#pragma once

#include "model/model.h"

typedef struct {
    const gguf *file;
    bool *used; /* for each of the file's tensors */
    char prefix[16];
    error *err;
    bool failed;
} binder;

bool binder_open(binder *b, const gguf *file, error *err);

/* Returns whether everything was bound, and nothing is left over. */
bool binder_close(binder *b);

const gguf_tensor *binder_find(const binder *b, const char *name);
matrix bind_matrix(binder *b, const char *name, int cols, int rows); /* with its scale, if it has one */
matrix bind_unscaled(binder *b, const char *name, int cols, int rows);
const float *bind_vectors(binder *b, const char *name, int length, int count);

static inline const float *bind_vector(binder *b, const char *name, int length)
{
    return bind_vectors(b, name, length, 1);
}

/* Leaves the layer's prefix in force. */
void bind_layer(binder *b, layer_weights *w, const shape *s, int layer);
