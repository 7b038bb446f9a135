/* slots.h - the device's sequences, the tokens in each, and who is using it. Private to this folder.
 *
 * All slots share the pages of KV, so any one can fill the context. An idle slot keeps its tokens until the
 * room is needed. Whatever shortens or fills a slot goes through here, so that the prompt cache and the
 * drafter stay in line with the device.
 *
 * The scheduler owns the slots, which own their tokens and the drafter. Only the engine's thread uses them,
 * except for the tokens of a slot that is lent. */
#pragma once

#include "cache/cache.h"
#include "engine/engine.h"
#include "engine/generation.h"
#include "engine/speculation/drafter.h"

typedef struct {
    int *tokens;      /* [context], of which slot_length are valid */
    generation *user; /* NULL if no generation has it */
    bool is_lent;     /* to a slot_task, whose thread has the tokens meanwhile */
    tenant tenant;    /* whose tokens they are */
    bool reusable;    /* by that tenant's later generations */
    bool cached;      /* its user takes part in the prompt cache */
    int captured;     /* its length when the cache last saw it */
    double last_used; /* by clock_seconds; 0 if its tokens are of no use */
} slot;

static inline bool slot_is_idle(const slot *one)
{
    return !one->user && !one->is_lent;
}

typedef struct slots {
    device *device;
    prefix_cache *prefixes; /* may be NULL */
    int count, context;
    drafter *drafter; /* may be NULL */
    slot all[MAX_SEQUENCES];
} slots;

bool slots_open(slots *s, const engine *e, prefix_cache *prefixes, error *err);
void slots_close(slots *s); /* also after a failed open */

static inline int slot_length(const slots *s, int index)
{
    return s->device->sequences->all[index].length;
}

/* Keeps the first `length` tokens if it can, and otherwise none. */
void slots_rewind(slots *s, int index, int length);

/* The tokens in lent slots, which cannot be given up to make room. */
int slots_lent_tokens(const slots *s);

/* Empties an idle slot, for tokens of this tenant's that come from elsewhere. */
void slots_hand_over(slots *s, int index, tenant holder);

/* The length of the longest prefix that the two lists of tokens share. */
int common_start(const int *a, int a_length, const int *b, int b_length);

/* The idle slot that suits it best, or ANY_SLOT if it must wait. */
int slots_choose(const slots *s, const generation *g);

/* Empties idle slots but `spared`, least recently used first, until `tokens` more fit. False if they still do
 * not. */
bool slots_make_room(slots *s, int tokens, int spared);

/* Gives an idle slot to the generation, filled with as many of its tokens as the slot or the prompt cache
 * has, short of the last. The busy slots must leave room for all its tokens. */
void slots_take(slots *s, int index, generation *g);

/* How many tokens the next step may add to a busy slot, before its window layers would lose a page that the
 * prompt cache wants. */
int slots_step_limit(const slots *s, int index);

/* Call it after each step that added to a busy slot, so that the prompt cache can copy the finished pages. */
void slots_advanced(slots *s, int index);

/* Makes the slot idle, and gives the prompt cache its end. With `poisoned`, whatever it computed is thrown
 * away instead, in the cache too. */
void slots_release(slots *s, int index, bool poisoned);
