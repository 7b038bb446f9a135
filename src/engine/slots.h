/* slots.h - the device's sequences, the tokens in each, and who is using it.
 *
 * All slots share the pages of KV, so any one can fill the context. An idle slot keeps its tokens until the
 * room is needed. Private to this folder.
 *
 * The scheduler owns them. Only the engine's thread uses it. */
#pragma once

#include "cache/cache.h"
#include "engine/engine.h"
#include "engine/generation.h"
#include "engine/speculation/drafter.h"

typedef struct {
    int *tokens; /* [context] */
    generation *user;
    bool is_lent;  /* to a slot_task, whose thread has the tokens meanwhile */
    tenant tenant; /* whose tokens they are */
    bool reusable; /* by that tenant's later generations */
    bool cached;   /* its user takes part in the prompt cache */
    int captured;  /* its length when the cache last saw it */
    double last_used;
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

/* Those cannot be given up to make room. */
int slots_lent_tokens(const slots *s);

/* Empties an idle slot, for tokens of this tenant's that come from elsewhere. */
void slots_hand_over(slots *s, int index, tenant holder);

int common_start(const int *a, int a_length, const int *b, int b_length);

/* The idle slot that suits it best, or ANY_SLOT if it must wait. */
int slots_choose(const slots *s, const generation *g);

/* Empties idle slots but `spared`, least recently used first, until `tokens` more fit. False if they still do
 * not. */
bool slots_make_room(slots *s, int tokens, int spared);

/* Gives the slot as much of the generation's tokens as is known. Busy slots must leave room for all of them.
 */
void slots_take(slots *s, int index, generation *g);

/* How many tokens the next step may add to a busy slot. */
int slots_step_limit(const slots *s, int index);

/* After each step that added to it. */
void slots_advanced(slots *s, int index);

/* With `poisoned`, whatever it computed is thrown away, in the cache too. */
void slots_release(slots *s, int index, bool poisoned);
