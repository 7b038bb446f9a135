/* dry.h - the DRY ("don't repeat yourself") penalty.
 *
 * Where the history ends with n tokens that came before, the token that followed them then loses multiplier *
 * base^(n - allowed_length) from its logit, once n is allowed_length or more. A repeat does not reach back
 * over a breaker, and a token that holds a whole breaker is never penalised.
 *
 * It depends on the history alone and keeps no state, so a draft that is rejected leaves nothing to undo. It
 * borrows everything, and any thread may call it. */
#pragma once

#include "base/buffer.h"

struct vocabulary;

#define DRY_MAX_BREAKERS 64
#define DRY_LONGEST_BREAKER 40 /* bytes */
#define DRY_GREATEST_BASE 100
/* A longer repeat counts as this long. */
#define DRY_LONGEST_REPEAT 1024

typedef struct {
    double multiplier; /* 0 turns it off */
    double base;
    int allowed_length;
    int window;    /* how many recent tokens, the prompt's included, it sees; -1 for all */
    span breakers; /* texts that each end with a NUL; borrowed */
} dry_settings;

/* These are llama.cpp's defaults. */
#define DRY_DEFAULTS                                                                                         \
    {                                                                                                        \
        .base = 1.75, .allowed_length = 2, .window = 64, .breakers = { "\n\0:\0\"\0*", 8 }                   \
    }

/* Adds to a list for `breakers`, unless the text is empty. Fails past the limits above. */
bool dry_add_breaker(buffer *breakers, span text, error *err);

/* `history` is [length]. `logits` and `scratch` are [vocabulary], and the scratch is all zero before and
 * after. */
void dry_penalise(const dry_settings *d, const struct vocabulary *v, const int *history, int length,
                  float *logits, int *scratch);
