/* identity.h - everything besides the tokens that stored keys and values depend on. */
#pragma once

#include "base/digest.h"
#include "plan/plan.h"

typedef struct {
    /* The header, a sample of every tensor, the RoPE settings, the KV types and the layout of a page. It
     * survives copying the file. */
    digest contents;
    /* That, and when the file last changed, since a sample cannot see every edit. */
    digest file;
    const model *model;
    const plan *plan;
} identity;

/* It reads a few megabytes, and borrows its arguments. It is the same on every device. */
bool identity_of(identity *out, const model *m, const plan *p, error *err);

/* See migration.h. */
bool identity_with_block_layers(identity *out, const identity *ours, int block_layers);
