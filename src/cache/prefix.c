#include "cache/prefix.h"

#include "base/numbers.h"
#include "cache/migration.h"
#include "cache/wear.h"

/* Inside a long message, a snapshot about this often. */
#define INTERVAL_PAGES (2048 / KV_PAGE)
#define NEWEST_MARKS 2
#define BATCH_PAGES 64
#define BATCH_BYTES (32 * MIB)

/* So a conversation loses its snapshots from the least useful up, and its global pages last. */
static const int HANDICAP_SECONDS[] = {
    [SPARE] = 86400, [BOUNDARY] = 3600, [SPACED] = 600, [NEWEST] = 2, [FINAL] = 1, [SHARED] = 0};

static int pages_within(size_t budget, const device *d)
{
    return (int)min_size(budget / max_size(d->page_bytes[GLOBAL_LAYERS], 1) / 8 * 7, SHAPE_MAX_CONTEXT);
}

prefix_cache *prefix_open(prefix_setting setting, error *err)
{
    const sequences *table = setting.device->sequences;
    prefix_cache *c = calloc(1, sizeof *c + (size_t)table->capacity.sequences * sizeof(trail));
    bool ok = c != NULL;
    if (ok) {
        c->setting = setting;
        c->table = table;
        size_t snapshot = min_size(wear_snapshot_bytes(c), setting.disk_budget); /* the pages need one */
        c->most_durable = pages_within(setting.disk_budget - snapshot, setting.device);
        c->most_pages = max_int(c->most_durable, pages_within(setting.memory_budget, setting.device));
    }
    for (int i = 0; ok && i < table->capacity.sequences; i++) {
        trail *t = &c->trails[i];
        t->names = calloc((size_t)table->counts.global, sizeof *t->names);
        t->purposes = calloc((size_t)table->counts.global, sizeof *t->purposes);
        t->snapshots = calloc((size_t)table->counts.global + 1, sizeof *t->snapshots);
        t->durable = calloc((size_t)table->counts.global, sizeof *t->durable);
        ok = t->names && t->purposes && t->snapshots && t->durable;
    }
    if (ok)
        return c;
    prefix_close(c);
    error_set(err, "not enough memory for the prompt cache");
    return NULL;
}

void prefix_close(prefix_cache *c)
{
    for (int i = 0; c && i < c->table->capacity.sequences; i++) {
        free(c->trails[i].names);
        free(c->trails[i].purposes);
        free(c->trails[i].snapshots);
        free(c->trails[i].durable);
    }
    free(c);
}

static void name_pages(trail *t, const int *tokens, int length)
{
    for (; t->named < length / KV_PAGE; t->named++)
        t->names[t->named] = digest_after(t->named ? t->names[t->named - 1] : t->root,
                                          tokens + (size_t)t->named * KV_PAGE, KV_PAGE * sizeof *tokens);
}

/* Of two pages that were wanted together, the later is worth a nanosecond less. */
static worth worth_of(purpose why, int page, worth now)
{
    return now - (worth)HANDICAP_SECONDS[why] * 1000000000 - page;
}

static int batch_pages(const prefix_cache *c, layer_kind kind)
{
    return (int)min_size(max_size(BATCH_BYTES / c->setting.device->page_bytes[kind], 1), BATCH_PAGES);
}

/* Choosing snapshots. */

static void want(const prefix_cache *c, trail *t, int end, purpose why)
{
    if (c->setting.density == SNAPSHOTS_FEW && why < NEWEST && end > t->captured)
        return;
    end = min_int(end, c->table->counts.global);
    t->snapshots[end] = (uint8_t)max_int(t->snapshots[end], (int)why);
    for (int page = snapshot_start(c, end); page < end; page++)
        t->purposes[page] = (uint8_t)max_int(t->purposes[page], (int)why);
}

/* A prompt goes on alike for a few tokens after a mark, so the next page's end is kept in reach too. */
static void want_mark(const prefix_cache *c, trail *t, int position, purpose why)
{
    want(c, t, position / KV_PAGE, why);
    want(c, t, (position + KV_PAGE / 4) / KV_PAGE, why);
}

/* Thinning leaves the first mark in each stretch, and stretches double with their distance from the end. As a
 * conversation grows they only merge, so a mark that is left now was never thinned before. */
static bool survives_thinning(int previous, int position, int length)
{
    int stretch = 1024;
    while (stretch * 4 < length - position)
        stretch *= 2;
    return previous / stretch != position / stretch;
}

static void choose_snapshots(const prefix_cache *c, trail *t, marked_tokens prompt)
{
    memset(t->purposes, c->setting.density == SNAPSHOTS_EVERYWHERE ? SPARE : UNWANTED,
           (size_t)c->table->counts.global);
    memset(t->snapshots, UNWANTED, (size_t)c->table->counts.global + 1);
    for (int i = 0; i < prompt.mark_count; i++)
        want_mark(c, t, prompt.marks[i],
                  i == 0                                                                   ? SHARED
                  : i >= prompt.mark_count - NEWEST_MARKS                                  ? NEWEST
                  : survives_thinning(prompt.marks[i - 1], prompt.marks[i], prompt.length) ? SPACED
                                                                                           : BOUNDARY);
    want_mark(c, t, prompt.length - 1, NEWEST);
}

void prefix_mark_branch(prefix_cache *c, int sequence, int position)
{
    want(c, &c->trails[sequence], position / KV_PAGE, SHARED);
    wear_plan_branch(c, sequence, position / KV_PAGE);
}

int prefix_limit(const prefix_cache *c, int sequence)
{
    const trail *t = &c->trails[sequence];
    for (int page = t->captured; has_layers(c, WINDOW_LAYERS) && page < c->table->counts.global; page++)
        if (t->purposes[page] > SPARE)
            return (page + c->table->counts.ring) * KV_PAGE;
    return SHAPE_MAX_CONTEXT;
}

/* Restoring. */

void prefix_set_interlude(prefix_cache *c, void (*interlude)(void *context), void *context)
{
    c->interlude = interlude;
    c->interlude_context = context;
}

/* The last page up to `end` that has a whole snapshot. */
static int latest_snapshot(const prefix_cache *c, const trail *t, int end)
{
    for (int page = end - 1; page >= snapshot_start(c, end); page--)
        if (!is_stored(c, t, WINDOW_LAYERS, page))
            end = page;
    return end;
}

/* Takes over `stored`. NULL if there is no memory. */
static blob *converted(const prefix_cache *c, blob *stored, layer_kind kind)
{
    blob *b = blob_new(stored->size);
    if (b)
        migration_convert_page(b->data, stored->data, b->size, c->table, kind, stored->block_layers);
    blob_release(stored);
    return b;
}

/* Returns the first page that it could not bring, or `end`. */
static int copy_in(prefix_cache *c, page_transfer move, int end, bool *from_disk)
{
    device *d = c->setting.device;
    blob *blobs[BATCH_PAGES];
    uint8_t *pages[BATCH_PAGES];
    move.pages = pages;
    move.to_device = true;
    for (bool ok = has_layers(c, move.kind); ok && move.first < end; move.first += move.count) {
        int wanted = min_int(end - move.first, batch_pages(c, move.kind));
        for (move.count = 0; ok && move.count < wanted; move.count++) {
            blob *b = blob_store_get(
                c->setting.store, entry_name(&c->trails[move.sequence], move.kind, move.first + move.count),
                from_disk);
            if (b && b->block_layers && b->size == d->page_bytes[move.kind])
                b = converted(c, b, move.kind);
            blobs[move.count] = b;
            ok = b && b->size == d->page_bytes[move.kind];
            pages[move.count] = ok ? b->data : NULL;
        }
        int held = move.count;
        bool copied = ok && d->copy(d, &move);
        for (int i = 0; i < held; i++)
            blob_release(blobs[i]);
        if (!copied)
            return ok ? 0 : move.first + move.count - 1;
        if (c->interlude)
            c->interlude(c->interlude_context);
    }
    return end;
}

static void remove_pages(prefix_cache *c, const trail *t, int first)
{
    for (int page = first; page < t->named; page++)
        for (layer_kind kind = GLOBAL_LAYERS; kind < LAYER_KINDS; kind++)
            blob_store_remove(c->setting.store, entry_name(t, kind, page));
}

static prefix_match restore(prefix_cache *c, int sequence, int common, int most, bool *met_damage)
{
    device *d = c->setting.device;
    const trail *t = &c->trails[sequence];
    for (;;) {
        int kept = min_int(common / KV_PAGE, most), known = kept;
        while (known < most && is_stored(c, t, GLOBAL_LAYERS, known))
            known++;
        prefix_match match = {.known = max_int(common, known * KV_PAGE)};
        int end = latest_snapshot(c, t, known);
        if (end * KV_PAGE <= sequences_reach(c->table, sequence, common)) {
            match.resumed = d->rewind(d, sequence, common);
            return match;
        }
        kept = min_int(kept, end);
        d->resume(d, sequence, kept, end * KV_PAGE);
        most = copy_in(c, (page_transfer){sequence, GLOBAL_LAYERS, kept}, end, &match.from_disk);
        if (most == end)
            most = copy_in(c, (page_transfer){sequence, WINDOW_LAYERS, snapshot_start(c, end)}, end,
                           &match.from_disk);
        if (most == end) {
            match.resumed = end * KV_PAGE;
            match.restored = true;
            return match;
        }
        common = d->rewind(d, sequence, 0);
        *met_damage = !d->lost;
    }
}

/* Names the prompt's pages as this tenant's, and takes what there is of them. */
static prefix_match restore_as(prefix_cache *c, int sequence, tenant holder, marked_tokens prompt, int common)
{
    trail *t = &c->trails[sequence];
    t->root = holder.id;
    t->named = 0;
    name_pages(t, prompt.tokens, prompt.length);
    bool met_damage = false;
    prefix_match match = restore(c, sequence, common, (prompt.length - 1) / KV_PAGE, &met_damage);
    if (met_damage) /* there may be more, and these pages are about to be computed anyway */
        remove_pages(c, t, match.resumed / KV_PAGE);
    return match;
}

static void renew_global_pages(prefix_cache *c, const trail *t)
{
    for (int page = 0; has_layers(c, GLOBAL_LAYERS) && page < t->captured; page++)
        blob_store_renew(c->setting.store, entry_name(t, GLOBAL_LAYERS, page),
                         (keeping){worth_of(SHARED, page, t->turn_began), false});
}

prefix_match prefix_begin(prefix_cache *c, int sequence, tenant asker, marked_tokens prompt, int common)
{
    trail *t = &c->trails[sequence];
    prefix_match match = restore_as(c, sequence, asker, prompt, common);
    if (asker.is_alone) { /* what it takes from there is stored again under its own names, by prefix_end */
        prefix_match keyless = restore_as(c, sequence, KEYLESS_TENANT, prompt, match.resumed);
        match = keyless.resumed == match.resumed ? match : keyless;
        t->root = asker.id;
        t->named = 0;
        name_pages(t, prompt.tokens, prompt.length);
    }
    t->captured = t->last_interval = match.resumed / KV_PAGE;
    t->turn_began = worth_now();
    renew_global_pages(c, t);
    choose_snapshots(c, t, prompt);
    wear_begin_turn(c, sequence, prompt.length, match.known);
    if (match.known > match.resumed)
        want(c, t, match.known / KV_PAGE, SHARED);
    if (match.known - match.resumed >
        prompt.length - match.known) /* its lack costs more than all that is new */
        wear_plan_branch(c, sequence, match.known / KV_PAGE);
    wear_plan_prompt(c, sequence);
    return match;
}

/* Capturing. */

static purpose purpose_of(const trail *t, layer_kind kind, int page)
{
    return kind == GLOBAL_LAYERS ? SHARED : (purpose)t->purposes[page];
}

/* Renews it if it is stored. Otherwise *how says how to keep the copy. */
static bool needs_copying(prefix_cache *c, const page_transfer *move, int page, worth now, keeping *how)
{
    const trail *t = &c->trails[move->sequence];
    purpose why = purpose_of(t, move->kind, page);
    bool on_device = is_on_device(c, move->sequence, move->kind, page);
    if (why == UNWANTED || !(on_device || (why > SPARE && is_stored(c, t, move->kind, page))))
        return false;
    *how = (keeping){worth_of(why, page, now), wear_admits_page(c, move->sequence, move->kind, page)};
    if (why == SPARE ? is_stored(c, t, move->kind, page)
                     : blob_store_renew(c->setting.store, entry_name(t, move->kind, page), *how))
        return false;
    return on_device && (how->durable || c->setting.memory_budget > 0);
}

static void copy_out(prefix_cache *c, page_transfer move, int end, worth now)
{
    device *d = c->setting.device;
    const trail *t = &c->trails[move.sequence];
    blob *blobs[BATCH_PAGES];
    uint8_t *pages[BATCH_PAGES];
    keeping ways[BATCH_PAGES];
    move.pages = pages;
    while (has_layers(c, move.kind) && move.first < end) {
        int wanted = min_int(end - move.first, batch_pages(c, move.kind)), held = 0;
        while (held < wanted && needs_copying(c, &move, move.first + held, now, &ways[held]) &&
               (blobs[held] = blob_new(d->page_bytes[move.kind]))) {
            pages[held] = blobs[held]->data;
            held++;
        }
        move.count = held;
        bool copied = held && d->copy(d, &move);
        for (int i = 0; i < held; i++) {
            if (copied)
                blob_store_put(c->setting.store, entry_name(t, move.kind, move.first + i), blobs[i], ways[i]);
            blob_release(blobs[i]);
        }
        move.first += held + (held < wanted); /* the page that ended the batch is dealt with */
    }
}

/* Global pages come first, since they earn the credit for the others. */
static void capture_from(prefix_cache *c, int sequence, int first_global, int first_window, worth now)
{
    int end = min_int(c->table->all[sequence].length / KV_PAGE, c->most_pages);
    copy_out(c, (page_transfer){sequence, GLOBAL_LAYERS, first_global}, end, now);
    copy_out(c, (page_transfer){sequence, WINDOW_LAYERS, first_window}, end, now);
}

void prefix_capture(prefix_cache *c, int sequence, const int *tokens)
{
    trail *t = &c->trails[sequence];
    int end = c->table->all[sequence].length / KV_PAGE, first = t->captured, first_window = first;
    name_pages(t, tokens, end * KV_PAGE);
    wear_extend(c, sequence, end);
    t->captured = end;
    if (end - t->last_interval >= INTERVAL_PAGES) { /* here, the rings have it and no step is cut for it */
        want(c, t, end, BOUNDARY);
        wear_plan_interval(c, sequence, end);
        first_window = min_int(first, snapshot_start(c, end));
        t->last_interval = end;
    }
    capture_from(c, sequence, first, first_window, t->turn_began);
}

static digest extra_name(const prefix_cache *c, extra_page which)
{
    return digest_after(c->trails[which.sequence].names[which.page], &which.salt, sizeof which.salt);
}

static keeping keeping_of_extra(const prefix_cache *c, extra_page which)
{
    return (keeping){worth_of(SPACED, which.page, worth_now()),
                     wear_admits_extra(c, which.sequence, which.page, extra_name(c, which))};
}

void prefix_end(prefix_cache *c, int sequence, const int *tokens)
{
    trail *t = &c->trails[sequence];
    int end = c->table->all[sequence].length / KV_PAGE;
    name_pages(t, tokens, end * KV_PAGE);
    want(c, t, end, FINAL);
    wear_plan_end(c, sequence, end);
    capture_from(c, sequence, 0, 0, worth_now());
    wear_end_turn(c, sequence);
    bool has_extras = !digest_equal(t->extra_salt, (digest){0});
    for (extra_page one = {sequence, 0, t->extra_salt}; has_extras && one.page < end; one.page++)
        if (t->durable[one.page]) /* it can have been kept before its snapshot was paid for */
            blob_store_renew(c->setting.store, extra_name(c, one), keeping_of_extra(c, one));
}

void prefix_forget(prefix_cache *c, int sequence)
{
    remove_pages(c, &c->trails[sequence], 0);
}

void prefix_keep_extra(prefix_cache *c, extra_page which, const int *tokens, span contents)
{
    trail *t = &c->trails[which.sequence];
    name_pages(t, tokens, (which.page + 1) * KV_PAGE);
    t->extra_salt = which.salt;
    keeping how = keeping_of_extra(c, which);
    blob *copy =
        blob_store_renew(c->setting.store, extra_name(c, which), how) ? NULL : blob_new(contents.size);
    if (copy) {
        memcpy(copy->data, contents.data, contents.size);
        blob_store_put(c->setting.store, extra_name(c, which), copy, how);
    }
    blob_release(copy);
}

bool prefix_read_extra(prefix_cache *c, extra_page which, void *out, size_t size)
{
    blob *found = blob_store_get(c->setting.store, extra_name(c, which), &(bool){false});
    bool fits = found && found->size == size;
    if (fits)
        memcpy(out, found->data, size);
    blob_release(found);
    return fits;
}
