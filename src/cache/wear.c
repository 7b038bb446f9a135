/* wear.c - credit is planned first and spent later.
 *
 * A plan marks pages as durable. It counts on what the global pages will earn, and `unplanned` is what it has
 * not yet promised. `credit` itself changes only as wear_admits_page lets each page through. So a page can
 * still be refused if the plan proves too hopeful, and the bound holds either way. */
#include "cache/wear.h"

#include "base/numbers.h"

#include <assert.h>

/* Held back from what a page earns, for the entries' headers and the records of replies. */
#define OVERHEAD_BYTES 1024
#define CREDIT_VERSION 1
/* A turn leaves the next at most the credit for this many snapshots. */
#define MOST_SAVED_SNAPSHOTS 4

static int64_t page_bytes(const prefix_cache *c, layer_kind kind)
{
    return (int64_t)c->setting.device->page_bytes[kind];
}

static int64_t earnings_of_page(const prefix_cache *c)
{
    return page_bytes(c, GLOBAL_LAYERS) / 2 - OVERHEAD_BYTES;
}

static disk_trace trace_of(const prefix_cache *c, const trail *t, layer_kind kind, int page)
{
    return blob_store_trace(c->setting.store, entry_name(t, kind, page));
}

size_t wear_snapshot_bytes(const prefix_cache *c)
{
    int far = SHAPE_MAX_CONTEXT / KV_PAGE;
    return (size_t)(far - snapshot_start(c, far)) * c->setting.device->page_bytes[WINDOW_LAYERS];
}

/* Lets global pages up to `end` go to disk, as far as `credit` pays for those that were evicted. Returns the
 * credit that there will then be. */
static int64_t plan_global_pages(const prefix_cache *c, trail *t, int end, int64_t credit)
{
    for (; t->durable_pages < min_int(end, c->most_durable); t->durable_pages++) {
        disk_trace trace =
            has_layers(c, GLOBAL_LAYERS) ? trace_of(c, t, GLOBAL_LAYERS, t->durable_pages) : DISK_HAS_IT;
        if (trace == DISK_NEVER_HAD_IT) {
            credit += earnings_of_page(c);
        } else if (trace == DISK_LOST_IT) {
            if (credit < page_bytes(c, GLOBAL_LAYERS))
                break;
            credit -= page_bytes(c, GLOBAL_LAYERS);
        }
    }
    return credit;
}

/* Makes the snapshot at `end` durable, if all its pages can be had and paying for them leaves `reserve`. */
static void plan_snapshot(prefix_cache *c, int sequence, int end, int64_t reserve)
{
    trail *t = &c->trails[sequence];
    if (end > t->durable_pages || !has_layers(c, WINDOW_LAYERS))
        return;
    int64_t cost = 0;
    for (int page = snapshot_start(c, end); page < end; page++) {
        if (t->durable[page] || trace_of(c, t, WINDOW_LAYERS, page) == DISK_HAS_IT)
            continue;
        cost += page_bytes(c, WINDOW_LAYERS);
        if (t->unplanned - cost < reserve ||
            !(is_on_device(c, sequence, WINDOW_LAYERS, page) || is_stored(c, t, WINDOW_LAYERS, page)))
            return;
    }
    t->unplanned -= cost;
    if (end > 0)
        t->has_snapshot = true;
    for (int page = snapshot_start(c, end); page < end; page++)
        t->durable[page] = true;
}

static bool was_evicted(const prefix_cache *c, const trail *t, int end)
{
    for (int page = snapshot_start(c, end); has_layers(c, WINDOW_LAYERS) && page < end; page++)
        if (!t->durable[page] && trace_of(c, t, WINDOW_LAYERS, page) == DISK_LOST_IT)
            return true;
    return false;
}

/* Plans the wanted snapshots that end beyond page `after`, the most useful first. Of two with one purpose,
 * the later comes first, since edits are mostly near the end.
 *
 * Old boundaries leave credit for a retry of a later turn, which is likelier than an edit there. Once a full
 * disk has evicted such a boundary, it is not written again: it would be the first to go. */
static void plan_wanted(prefix_cache *c, int sequence, int after, int64_t reserve)
{
    const trail *t = &c->trails[sequence];
    for (purpose why = SHARED; why > SPARE; why--)
        for (int end = t->durable_pages; end > after; end--)
            if (t->snapshots[end] == why && (why >= NEWEST || !was_evicted(c, t, end)))
                plan_snapshot(c, sequence, end,
                              reserve + (why < NEWEST ? (int64_t)wear_snapshot_bytes(c) : 0));
}

static void start_plan(prefix_cache *c, trail *t, int end)
{
    memset(t->durable, 0, (size_t)c->table->counts.global * sizeof *t->durable);
    t->durable_pages = 0;
    t->unplanned = plan_global_pages(c, t, end, t->credit);
}

/* The credit that a turn has left is an entry of its own, named after the prompt's last durable page. So the
 * next turn finds it in any slot, and after a restart. These are the entry's stored contents,
 * little-endian. */
typedef struct {
    int64_t version, bytes;
    int64_t unused[14]; /* zero */
} saved_credit;

static_assert(sizeof(saved_credit) == 128, "it is a stored format");

static digest credit_name(const trail *t, int page)
{
    return digest_text(t->names[page], span_of("credit"));
}

/* Finds the latest credit within the first `known_pages`. It is removed, so that two branches of a
 * conversation do not both spend it. */
static int64_t take_saved_credit(const prefix_cache *c, const trail *t, int known_pages)
{
    for (int page = known_pages - 1; page >= 0; page--) {
        blob *found = blob_store_get(c->setting.store, credit_name(t, page), &(bool){false});
        if (!found)
            continue;
        saved_credit saved = {0};
        memcpy(&saved, found->data, min_size(found->size, sizeof saved));
        blob_release(found);
        blob_store_remove(c->setting.store, credit_name(t, page));
        return saved.version == CREDIT_VERSION ? saved.bytes : 0;
    }
    return 0;
}

void wear_end_turn(prefix_cache *c, int sequence)
{
    const trail *t = &c->trails[sequence];
    int page = min_int(t->prompt_length / KV_PAGE, t->durable_pages) - 1;
    int64_t most = MOST_SAVED_SNAPSHOTS * (int64_t)wear_snapshot_bytes(c);
    saved_credit saved = {CREDIT_VERSION, t->credit < most ? t->credit : most};
    blob *entry = page >= 0 && saved.bytes > 0 ? blob_new(sizeof saved) : NULL;
    if (entry) {
        memcpy(entry->data, &saved, sizeof saved);
        blob_store_put(c->setting.store, credit_name(t, page), entry, (keeping){worth_now(), true});
    }
    blob_release(entry);
}

void wear_begin_turn(prefix_cache *c, int sequence, int prompt_length, int known)
{
    trail *t = &c->trails[sequence];
    t->credit =
        (int64_t)wear_snapshot_bytes(c) +
        take_saved_credit(c, t, min_int(divide_up(known + 1, KV_PAGE), min_int(t->named, c->most_durable)));
    t->prompt_length = prompt_length;
    t->has_snapshot = t->captured > 0;
    start_plan(c, t, prompt_length / KV_PAGE);
}

void wear_plan_prompt(prefix_cache *c, int sequence)
{
    plan_wanted(c, sequence, c->trails[sequence].captured, (int64_t)wear_snapshot_bytes(c));
}

void wear_plan_branch(prefix_cache *c, int sequence, int end)
{
    plan_snapshot(c, sequence, end, 0);
}

void wear_plan_interval(prefix_cache *c, int sequence, int end)
{
    int64_t snapshot = (int64_t)wear_snapshot_bytes(c);
    if (c->trails[sequence].credit >= 2 * snapshot)
        plan_snapshot(c, sequence, end, snapshot);
}

void wear_extend(prefix_cache *c, int sequence, int end)
{
    trail *t = &c->trails[sequence];
    t->unplanned += plan_global_pages(c, t, end, 0);
}

void wear_plan_end(prefix_cache *c, int sequence, int end)
{
    trail *t = &c->trails[sequence];
    start_plan(c, t, end);
    /* With no snapshot yet, a retry would lose everything. After a short reply the prompt's end serves that
     * too, and costs the next turn at most a page. */
    int prompt_end = (t->prompt_length - 1) / KV_PAGE;
    if (!t->has_snapshot && end == prompt_end + 1)
        plan_snapshot(c, sequence, prompt_end, 0);
    plan_snapshot(c, sequence, end, 0);
    plan_wanted(c, sequence, 0, 0);
}

bool wear_admits_page(prefix_cache *c, int sequence, layer_kind kind, int page)
{
    trail *t = &c->trails[sequence];
    if (kind == GLOBAL_LAYERS ? page >= t->durable_pages : !t->durable[page])
        return false;
    disk_trace trace = trace_of(c, t, kind, page);
    if (kind == GLOBAL_LAYERS && trace == DISK_NEVER_HAD_IT) {
        t->credit += earnings_of_page(c);
    } else if (trace != DISK_HAS_IT) {
        /* A plan can fall short: the page was evicted since, or the earnings are not in yet. */
        if (t->credit < page_bytes(c, kind))
            return false;
        t->credit -= page_bytes(c, kind);
    }
    return true;
}

bool wear_admits_extra(const prefix_cache *c, int sequence, int page, digest name)
{
    return c->trails[sequence].durable[page] && blob_store_trace(c->setting.store, name) != DISK_LOST_IT;
}
