/* metadata.h - reading an architecture's numbers from a file, within limits. Private to this folder.
 *
 * Reads go on after a failure and give their lower bound; the first failure is the one reported. */
#pragma once

#include "gguf/gguf.h"

#include <math.h>

/* In place of the value for a key that is absent. */
#define REQUIRED NAN

typedef struct {
    const gguf *file;
    const char *architecture; /* every key starts with it */
    error *err;
    bool failed;
} metadata;

const gguf_value *metadata_find(const metadata *m, const char *key);
void metadata_reject(metadata *m, const char *key, const char *problem);

/* A scalar, or the given layer's element of an array. */
double metadata_of_layer(metadata *m, const char *key, int layer, double absent, double low, double high);
double metadata_real(metadata *m, const char *key, double absent, double low, double high);
int metadata_whole(metadata *m, const char *key, double absent, int low, int high);

/* A matrix's side. */
int metadata_width(metadata *m, const char *key, double absent);
