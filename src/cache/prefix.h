/* prefix.h - keys and values that outlive their sequences, found again by the tokens before them.
 *
 * The unit is a page of KV_PAGE positions, named by its tenant and all tokens up to its end, so one tenant's
 * conversations share what they have in common. To go on from the end of a page takes every global page up to
 * it, and the window layers' pages for the last window: a snapshot. Snapshots that overlap share pages too.
 * One thread at a time. */
#pragma once

#include "cache/blob_store.h"
#include "cache/tenant.h"
#include "device/sequences.h"

typedef enum {
    SNAPSHOTS_EVERYWHERE, /* copying is cheap beside computing, so spare memory keeps every window page */
    SNAPSHOTS_AT_MARKS,
    SNAPSHOTS_FEW, /* a step is too costly to cut short for each mark */
} snapshot_density;

typedef struct {
    device *device;
    blob_store *store;
    size_t memory_budget, disk_budget; /* the store's */
    snapshot_density density;
} prefix_setting;

typedef struct prefix_cache prefix_cache;

prefix_cache *prefix_open(prefix_setting setting, error *err);
void prefix_close(prefix_cache *c); /* accepts NULL */

typedef struct {
    const int *tokens;
    int length;
    const int *marks; /* ascending: where the system text ends, and then each message */
    int mark_count;
} marked_tokens;

typedef struct {
    int resumed; /* the sequence's new length */
    int known;   /* how far the global layers had the tokens */
    bool restored, from_disk;
} prefix_match;

/* A long restore calls this between batches of pages. It may step and end other sequences. */
void prefix_set_interlude(prefix_cache *c, void (*interlude)(void *context), void *context);

/* Makes the sequence as long a start of the prompt as it can, short of the last token. `common` is how much
 * of that it holds already. The context must have room for the whole prompt. */
prefix_match prefix_begin(prefix_cache *c, int sequence, tenant asker, marked_tokens prompt, int common);

/* Asks for a snapshot where another prompt leaves this one. */
void prefix_mark_branch(prefix_cache *c, int sequence, int position);

/* How long the sequence may grow before prefix_capture must see it. */
int prefix_limit(const prefix_cache *c, int sequence);

/* Copies out what is wanted of the pages that are complete. `tokens` are all of the sequence's. */
void prefix_capture(prefix_cache *c, int sequence, const int *tokens);

/* The same with a snapshot of the end, and then counts everything on the way there as just used. */
void prefix_end(prefix_cache *c, int sequence, const int *tokens);

/* Something else that follows from a page's tokens. It is kept as long as a recent snapshot. */
typedef struct {
    int sequence, page;
    digest salt;
} extra_page;

void prefix_keep_extra(prefix_cache *c, extra_page which, const int *tokens, span contents);
bool prefix_read_extra(prefix_cache *c, extra_page which, void *out, size_t size);

/* Removes every page of the sequence, since any may hold NaN. */
void prefix_forget(prefix_cache *c, int sequence);
