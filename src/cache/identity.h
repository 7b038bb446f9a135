/* identity.h - everything besides the tokens that stored keys and values depend on.
 *
 * It borrows the model and the plan. It never changes once it is worked out, so any thread may use it. */
#pragma once

#include "base/digest.h"
#include "plan/plan.h"

typedef struct {
    /* Of the header, a sample of every tensor, the RoPE settings, the KV types and the layout of a page. It
     * survives copying the file. Saved slots carry it. */
    digest contents;
    /* Of `contents` and of when the file last changed, since a sample cannot see every edit. It names the
     * model's folder in the prompt cache. */
    digest file;
    const model *model;
    const plan *plan;
} identity;

/* It reads a few megabytes, and borrows its arguments. It is the same on every device. */
bool identity_of(identity *out, const model *m, const plan *p, error *err);

/* The identity that the same model had in the first release, when ggml ran its last `block_layers` layers.
 * See migration.h. */
bool identity_with_block_layers(identity *out, const identity *ours, int block_layers);
