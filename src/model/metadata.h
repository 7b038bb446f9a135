/* metadata.h - reading an architecture's numbers from a file, within limits. Private to this folder.
 *
 * A reader lives on the stack of the thread that binds a model, and borrows everything. Reads go on after a
 * failure, and one that fails gives its lower bound, so callers need look at `failed` only at the end. The
 * first failure is the one reported. */
#pragma once

#include "gguf/gguf.h"

#include <math.h>

/* Pass this as `absent` for a key that the file must have. */
#define REQUIRED NAN

typedef struct {
    const gguf *file;
    const char *architecture; /* every key starts with it */
    error *err;
    bool failed;
} metadata;

/* `key` is without the architecture, and may be found under another converter's spelling. NULL if it
 * is absent. */
const gguf_value *metadata_find(const metadata *m, const char *key);
/* Fails the reader. `problem` finishes a sentence that starts with the key, as "is odd" does. */
void metadata_reject(metadata *m, const char *key, const char *problem);

/* A scalar, or the given layer's element of an array, which must lie from `low` to `high`. A missing key
 * gives `absent`, which is not checked against those. */
double metadata_of_layer(metadata *m, const char *key, int layer, double absent, double low, double high);
/* The same for a value that all layers share. */
double metadata_real(metadata *m, const char *key, double absent, double low, double high);
int metadata_whole(metadata *m, const char *key, double absent, int low, int high);

/* The length of a matrix's side. The kernels need it to be a multiple of 32. */
int metadata_width(metadata *m, const char *key, double absent);
