/* prefix.h - keys and values that outlive their sequences, found again by the tokens before them.
 *
 * The unit is a page of KV_PAGE positions, named by its tenant and all tokens up to its end, so one tenant's
 * conversations share what they have in common. To go on from the end of a page takes every global page up to
 * it, and the window layers' pages for the last window: a snapshot. Snapshots that overlap share pages too.
 *
 * A turn on a sequence is prefix_begin, then prefix_capture after steps, and last prefix_end or
 * prefix_forget. It borrows the device and the store. Only the engine's thread uses it. */
#pragma once

#include "cache/blob_store.h"
#include "cache/tenant.h"
#include "device/sequences.h"

typedef enum {
    SNAPSHOTS_EVERYWHERE, /* copying is cheap beside computing, so spare memory keeps every window page */
    SNAPSHOTS_AT_MARKS,   /* a prompt's step may be cut short so that a mark's snapshot can be copied */
    SNAPSHOTS_FEW,        /* a step is too costly to cut short for each mark */
} snapshot_density;

typedef struct {
    device *device;
    blob_store *store;
    size_t memory_budget, disk_budget; /* the store's, in bytes; 0 for a tier that is off */
    snapshot_density density;
} prefix_setting;

typedef struct prefix_cache prefix_cache;

prefix_cache *prefix_open(prefix_setting setting, error *err);
void prefix_close(prefix_cache *c); /* accepts NULL */

typedef struct {
    const int *tokens;
    int length;
    const int *marks; /* ascending positions: where the system text ends, and then each message */
    int mark_count;
} marked_tokens;

typedef struct {
    int resumed; /* the sequence's new length */
    int known;   /* how far the global layers had the tokens; further, if there was no snapshot there */
    bool restored, from_disk; /* whether pages were copied in, and whether any came from the disk */
} prefix_match;

/* A long restore calls this between batches of pages. It may step and end other sequences. */
void prefix_set_interlude(prefix_cache *c, void (*interlude)(void *context), void *context);

/* Makes the sequence as long a start of the prompt as it can, short of the last token. `common` is how much
 * of that it holds already. The context must have room for the whole prompt. */
prefix_match prefix_begin(prefix_cache *c, int sequence, tenant asker, marked_tokens prompt, int common);

/* Asks for a snapshot where another prompt leaves this one. */
void prefix_mark_branch(prefix_cache *c, int sequence, int position);

/* The length to which the sequence may grow before prefix_capture must see it. Beyond that, the window
 * layers' rings would overwrite a page that is wanted. */
int prefix_limit(const prefix_cache *c, int sequence);

/* Copies out what is wanted of the pages that are complete. `tokens` are all of the sequence's. */
void prefix_capture(prefix_cache *c, int sequence, const int *tokens);

/* Ends the turn. It captures what is left, with a snapshot of the end, and counts all the sequence's wanted
 * pages as just used. */
void prefix_end(prefix_cache *c, int sequence, const int *tokens);

/* Names other data that follows from the tokens up to a page's end: a draft model's taps. It ranks with the
 * snapshots at older message boundaries. */
typedef struct {
    int sequence, page;
    digest salt; /* of whatever else the data depends on; not zero */
} extra_page;

void prefix_keep_extra(prefix_cache *c, extra_page which, const int *tokens, span contents);

/* For a page of the turn's prompt. False if it is absent, or does not have `size` bytes. */
bool prefix_read_extra(prefix_cache *c, extra_page which, void *out, size_t size);

/* Ends the turn by removing every page of the sequence from the store, since any may hold NaN. */
void prefix_forget(prefix_cache *c, int sequence);
