/* expert_usage.h - how often each expert was chosen, kept between runs so that a GPU's cache starts warm.
 *
 * It is only a hint: a file that cannot be read or written is ignored. The engine owns the counts, loads them
 * as it opens and saves them as it closes. GPUs' stages add to them during steps. */
#pragma once

#include "base/files.h"
#include "model/model.h"

typedef struct {
    float *counts; /* [layers][experts]; NULL if none are kept */
    size_t size;   /* layers * experts */
    file_path path;
    const shape *shape;
} expert_usage;

void expert_usage_load(expert_usage *u, const model *m, const char *folder);

/* Saves the counts, and frees them. Accepts one that was only zeroed. */
void expert_usage_close(expert_usage *u);
