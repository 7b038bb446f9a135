/* trail.h - the prefix cache's own state. Private to prefix.c and wear.c.
 *
 * A sequence's *trail* is what the cache knows of it during a turn, from prefix_begin to prefix_end: the
 * names of its pages, and which of them are wanted and why. Pages are counted from the sequence's start. A
 * snapshot is known by its `end`, the page after its last.
 *
 * Only the engine's thread uses it. */
#pragma once

#include "cache/prefix.h"

#include <assert.h>

/* Why a window page is kept, from the least useful to the most. Global pages rank as SHARED. */
typedef enum {
    UNWANTED,
    SPARE,    /* in case of an edit inside a message; only in memory */
    BOUNDARY, /* the end of any message, or a place inside a long one */
    SPACED,   /* one of the boundaries that are left by thinning */
    NEWEST,   /* at the prompt's end and its last boundaries */
    FINAL,    /* at the reply's end, where the next turn goes on */
    SHARED,   /* where conversations part */
} purpose;

typedef struct {
    digest root;        /* what the names start from: the tenant's id */
    digest *names;      /* [global pages]; the first `named` are valid */
    uint8_t *purposes;  /* [global pages], the purpose of each window page */
    uint8_t *snapshots; /* [global pages + 1], the purpose of the snapshot that ends at each page */
    int named;
    int captured;      /* the pages that were restored, or that prefix_capture has seen */
    int last_interval; /* the page from which the next snapshot inside a message is counted */
    /* What is captured during a turn ranks from this, and not from when it was. Otherwise a full cache would
     * give up a turn's older global pages for its newer snapshots, which are useless without them. */
    worth turn_began;
    digest extra_salt; /* of the extra pages that it last kept; zero if there were none */

    /* See wear.h. */
    int prompt_length;
    bool has_snapshot; /* the turn resumed from a snapshot, or has planned one for the disk */
    int64_t credit;    /* bytes that it may still write */
    int64_t unplanned; /* what will be left of that once the planned pages are written */
    int durable_pages; /* the first this many global pages may go to disk */
    bool *durable;     /* [global pages], whether its window page may go to disk */
} trail;

struct prefix_cache {
    prefix_setting setting;
    const sequences *table;
    /* The most pages of one sequence that are kept at all, and on disk. More would only push out its
     * start. */
    int most_pages, most_durable;
    void (*interlude)(void *context); /* may be NULL */
    void *interlude_context;
    trail trails[]; /* [sequences] */
};

/* A stored name; see prefix.c. */
static inline digest entry_name(const trail *t, layer_kind kind, int page)
{
    assert(page >= 0 && page < t->named);
    return digest_number(t->names[page], kind);
}

static inline bool has_layers(const prefix_cache *c, layer_kind kind)
{
    return c->setting.device->page_bytes[kind] > 0;
}

/* A kind that has no layers lacks nothing, so its pages count as stored. */
static inline bool is_stored(const prefix_cache *c, const trail *t, layer_kind kind, int page)
{
    return !has_layers(c, kind) || blob_store_has(c->setting.store, entry_name(t, kind, page));
}

/* Whether the device still has a page that the sequence has completed. */
static inline bool is_on_device(const prefix_cache *c, int sequence, layer_kind kind, int page)
{
    return kind == GLOBAL_LAYERS || page * KV_PAGE >= c->table->all[sequence].oldest;
}

/* The first page of the snapshot that ends at `end`. */
static inline int snapshot_start(const prefix_cache *c, int end)
{
    return sequences_window_start(c->table, end * KV_PAGE);
}
