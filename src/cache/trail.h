/* trail.h - the prefix cache's own state, and a sequence's way through it. Private to prefix.c and wear.c.
 *
 * Pages are counted from the sequence's start. A snapshot is known by its `end`, the page after its last.
 *
 * Only the engine's thread uses it. */
#pragma once

#include "cache/prefix.h"

/* Why a window page is kept. Global pages rank with the last. */
typedef enum {
    UNWANTED,
    SPARE,    /* in case of an edit inside a message; only in memory */
    BOUNDARY, /* of any message */
    SPACED,   /* one of the boundaries that are left by thinning */
    NEWEST,   /* at the prompt's end and its last boundaries */
    FINAL,    /* at the reply's end, where the next turn goes on */
    SHARED,   /* where conversations part */
} purpose;

typedef struct {
    digest root;        /* what the names start from: the tenant's id */
    digest *names;      /* [global pages], of its pages */
    uint8_t *purposes;  /* [global pages], of its window pages */
    uint8_t *snapshots; /* [global pages + 1], the purpose of the one that ends there */
    int named, captured, last_interval;
    /* What is captured during a turn ranks from this, and not from when it was. Otherwise a full cache would
     * give up a turn's older global pages for its newer snapshots, which are useless without them. */
    worth turn_began;
    digest extra_salt; /* of the extra pages that it last kept */

    /* See wear.h. */
    int prompt_length;
    bool has_snapshot; /* it resumed from one, or one is planned */
    int64_t credit;    /* bytes that it may still write */
    int64_t unplanned; /* what will be left of that once the prompt is read */
    int durable_pages; /* this many global pages may go to disk */
    bool *durable;     /* [global pages], whether its window page may go to disk */
} trail;

struct prefix_cache {
    prefix_setting setting;
    const sequences *table;
    int most_pages, most_durable;     /* more of one sequence would only push out its own start */
    void (*interlude)(void *context); /* may be NULL */
    void *interlude_context;
    trail trails[];
};

static inline digest entry_name(const trail *t, layer_kind kind, int page)
{
    return digest_number(t->names[page], kind);
}

static inline bool has_layers(const prefix_cache *c, layer_kind kind)
{
    return c->setting.device->page_bytes[kind] > 0;
}

static inline bool is_stored(const prefix_cache *c, const trail *t, layer_kind kind, int page)
{
    return !has_layers(c, kind) || blob_store_has(c->setting.store, entry_name(t, kind, page));
}

/* Whether the device still has a page that the sequence has completed. */
static inline bool is_on_device(const prefix_cache *c, int sequence, layer_kind kind, int page)
{
    return kind == GLOBAL_LAYERS || page * KV_PAGE >= c->table->all[sequence].oldest;
}

static inline int snapshot_start(const prefix_cache *c, int end)
{
    return sequences_window_start(c->table, end * KV_PAGE);
}
