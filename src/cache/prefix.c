/* prefix.c - naming pages, choosing snapshots, and copying pages in and out.
 *
 * There is no index or tree: a prompt is matched by working out its pages' names and asking the store for
 * each. The names are those of files that users keep, so they are a stored format:
 *
 *     page[i]           digest_after(page[i - 1], its KV_PAGE tokens as 32-bit integers)
 *     page[-1]          the tenant's id
 *     its keys, values  digest_number(page[i], layer_kind); the contents are as in page_transfer
 *     an extra page     digest_after(page[i], salt)
 *
 * Window pages last only until their ring comes round. So snapshots are chosen when a turn begins, and copied
 * out as the steps pass them. Each has a purpose, which sets how soon the store evicts it. wear.h decides
 * which of them also go to disk. */
#include "cache/prefix.h"

#include "base/numbers.h"
#include "cache/migration.h"
#include "cache/wear.h"

#include <assert.h>

/* Inside a long message, a snapshot about this often. */
#define INTERVAL_PAGES (2048 / KV_PAGE)
/* The snapshots at this many of a prompt's last marks count as NEWEST. */
#define NEWEST_MARKS 2
/* In tokens; see survives_thinning. */
#define SHORTEST_STRETCH 1024
/* The most that the device copies in one call. */
#define BATCH_PAGES 64
#define BATCH_BYTES (32 * MIB)

/* A page is ranked as if it had been used this much earlier. So a conversation loses its snapshots from the
 * least useful up, and its global pages last. */
static const int HANDICAP_SECONDS[] = {
    [SPARE] = 86400, [BOUNDARY] = 3600, [SPACED] = 600, [NEWEST] = 2, [FINAL] = 1, [SHARED] = 0};

/* The global pages that fill seven eighths of a budget, which leaves some of it for snapshots. */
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
        /* Global pages on disk are of no use without a snapshot there, so room is set aside for one. */
        size_t snapshot = min_size(wear_snapshot_bytes(c), setting.disk_budget);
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

/* Names the whole pages within `length` tokens that have no names yet. */
static void name_pages(trail *t, const int *tokens, int length)
{
    for (; t->named < length / KV_PAGE; t->named++)
        t->names[t->named] = digest_after(t->named ? t->names[t->named - 1] : t->root,
                                          tokens + (size_t)t->named * KV_PAGE, KV_PAGE * sizeof *tokens);
}

/* Of two pages that were wanted together, the later is worth a nanosecond less. So a conversation is evicted
 * from its end, and what is left can still be used. */
static worth worth_of(purpose why, int page, worth now)
{
    return now - (worth)HANDICAP_SECONDS[why] * 1000000000 - page;
}

static int batch_pages(const prefix_cache *c, layer_kind kind)
{
    return (int)min_size(max_size(BATCH_BYTES / c->setting.device->page_bytes[kind], 1), BATCH_PAGES);
}

/* Choosing snapshots. */

/* Asks for the snapshot that ends at page `end`. A purpose is only ever raised. Where snapshots are few, one
 * of the lesser purposes is refused if its pages are still to be computed. */
static void want(const prefix_cache *c, trail *t, int end, purpose why)
{
    if (c->setting.density == SNAPSHOTS_FEW && why < NEWEST && end > t->captured)
        return;
    end = min_int(end, c->table->counts.global);
    t->snapshots[end] = (uint8_t)max_int(t->snapshots[end], (int)why);
    for (int page = snapshot_start(c, end); page < end; page++)
        t->purposes[page] = (uint8_t)max_int(t->purposes[page], (int)why);
}

/* Two prompts that part at a mark still share a few tokens after it, such as the next message's tag. If those
 * cross into another page, the snapshot there is wanted too. */
static void want_mark(const prefix_cache *c, trail *t, int position, purpose why)
{
    want(c, t, position / KV_PAGE, why);
    want(c, t, (position + KV_PAGE / 4) / KV_PAGE, why);
}

/* Whether the mark at `position`, which follows the one at `previous`, is the first in its stretch of the
 * prompt. Stretches double with their distance from the end. As a conversation grows they only merge, so a
 * mark that survives in this turn did so in all earlier ones. */
static bool survives_thinning(int previous, int position, int length)
{
    int stretch = SHORTEST_STRETCH;
    while (stretch * 4 < length - position)
        stretch *= 2;
    return previous / stretch != position / stretch;
}

static purpose purpose_of_mark(marked_tokens prompt, int index)
{
    if (index == 0) /* the end of the system text */
        return SHARED;
    if (index >= prompt.mark_count - NEWEST_MARKS)
        return NEWEST;
    return survives_thinning(prompt.marks[index - 1], prompt.marks[index], prompt.length) ? SPACED : BOUNDARY;
}

static void choose_snapshots(const prefix_cache *c, trail *t, marked_tokens prompt)
{
    memset(t->purposes, c->setting.density == SNAPSHOTS_EVERYWHERE ? SPARE : UNWANTED,
           (size_t)c->table->counts.global);
    memset(t->snapshots, UNWANTED, (size_t)c->table->counts.global + 1);
    for (int i = 0; i < prompt.mark_count; i++)
        want_mark(c, t, prompt.marks[i], purpose_of_mark(prompt, i));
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

/* The end of the last whole snapshot, up to `end`; 0 if there is none. It looks backwards, and each missing
 * page moves the end down to that page. */
static int latest_snapshot(const prefix_cache *c, const trail *t, int end)
{
    for (int page = end - 1; page >= snapshot_start(c, end); page--)
        if (!is_stored(c, t, WINDOW_LAYERS, page))
            end = page;
    return end;
}

/* Gives a page of migration.h in the CPU's layout, and releases `stored`. NULL if there is no memory. */
static blob *converted(const prefix_cache *c, blob *stored, layer_kind kind)
{
    blob *b = blob_new(stored->size);
    if (b)
        migration_convert_page(b->data, stored->data, b->size, c->table, kind, stored->block_layers);
    blob_release(stored);
    return b;
}

/* A stored page, ready for the device. The caller releases it. NULL if it is absent or has another size. */
static blob *fetch_page(prefix_cache *c, const trail *t, layer_kind kind, int page, bool *from_disk)
{
    blob *b = blob_store_get(c->setting.store, entry_name(t, kind, page), from_disk);
    if (b && b->size != c->setting.device->page_bytes[kind]) {
        blob_release(b);
        return NULL;
    }
    return b && b->block_layers ? converted(c, b, kind) : b;
}

/* Copies the pages from `move.first` to `end` to the device. Returns `end`; or the first page that could not
 * be had; or 0 if the device is lost. */
static int copy_in(prefix_cache *c, page_transfer move, int end, bool *from_disk)
{
    if (!has_layers(c, move.kind))
        return end;
    device *d = c->setting.device;
    const trail *t = &c->trails[move.sequence];
    blob *blobs[BATCH_PAGES];
    uint8_t *pages[BATCH_PAGES];
    move.pages = pages;
    move.to_device = true;
    for (; move.first < end; move.first += move.count) {
        move.count = min_int(end - move.first, batch_pages(c, move.kind));
        int held = 0;
        for (; held < move.count; held++) {
            blobs[held] = fetch_page(c, t, move.kind, move.first + held, from_disk);
            if (!blobs[held])
                break;
            pages[held] = blobs[held]->data;
        }
        bool copied = held == move.count && d->copy(d, &move);
        for (int i = 0; i < held; i++)
            blob_release(blobs[i]);
        if (held < move.count)
            return move.first + held;
        if (!copied)
            return 0;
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

/* Resumes the sequence as far as it can, from its own first `common` tokens or from the store, which may
 * supply up to `most` pages. A page that seemed to be stored can prove damaged or evicted when it is read.
 * The sequence is then emptied, *met_damage is set, and it tries again short of that page. */
static prefix_match restore(prefix_cache *c, int sequence, int common, int most, bool *met_damage)
{
    device *d = c->setting.device;
    const trail *t = &c->trails[sequence];
    for (;;) {
        /* Find how far the global pages go, first the sequence's own and then the store's. */
        int kept = min_int(common / KV_PAGE, most), known = kept;
        while (known < most && is_stored(c, t, GLOBAL_LAYERS, known))
            known++;
        prefix_match match = {.known = max_int(common, known * KV_PAGE)};
        int end = latest_snapshot(c, t, known);
        /* Copy nothing if the sequence by itself gets as far as the snapshot. */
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

/* Marks the reused pages as just used, so that what the turn goes on to store does not evict them. */
static void renew_global_pages(prefix_cache *c, const trail *t)
{
    for (int page = 0; has_layers(c, GLOBAL_LAYERS) && page < t->captured; page++)
        blob_store_renew(c->setting.store, entry_name(t, GLOBAL_LAYERS, page),
                         (keeping){worth_of(SHARED, page, t->turn_began), false});
}

prefix_match prefix_begin(prefix_cache *c, int sequence, tenant asker, marked_tokens prompt, int common)
{
    assert(common >= 0 && common < prompt.length);
    trail *t = &c->trails[sequence];
    prefix_match match = restore_as(c, sequence, asker, prompt, common);
    /* A server's only key may also use the keyless pages. prefix_end stores them again under its own
     * names. */
    if (asker.is_alone) {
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
    /* This prompt parts from an earlier one where there was no snapshot, so the next should find one. It goes
     * to disk first if its lack has cost more tokens than all that is new in the prompt. */
    if (match.known > match.resumed)
        want(c, t, match.known / KV_PAGE, SHARED);
    if (match.known - match.resumed > prompt.length - match.known)
        wear_plan_branch(c, sequence, match.known / KV_PAGE);
    wear_plan_prompt(c, sequence);
    return match;
}

/* Capturing. */

static purpose purpose_of(const trail *t, layer_kind kind, int page)
{
    return kind == GLOBAL_LAYERS ? SHARED : (purpose)t->purposes[page];
}

/* Whether a page is wanted, is on the device, and is not in the store; *how then says how to keep it. A
 * wanted page that is in the store is renewed here, unless it is only SPARE. This also spends the disk's
 * credit, so ask once for each page. */
static bool needs_copying(prefix_cache *c, const page_transfer *move, int page, worth now, keeping *how)
{
    const trail *t = &c->trails[move->sequence];
    purpose why = purpose_of(t, move->kind, page);
    bool on_device = is_on_device(c, move->sequence, move->kind, page);
    if (why == UNWANTED || !(on_device || (why > SPARE && is_stored(c, t, move->kind, page))))
        return false;
    *how = (keeping){worth_of(why, page, now), wear_admits_page(c, move->sequence, move->kind, page)};
    bool is_there = why == SPARE ? is_stored(c, t, move->kind, page)
                                 : blob_store_renew(c->setting.store, entry_name(t, move->kind, page), *how);
    return !is_there && on_device && (how->durable || c->setting.memory_budget > 0);
}

/* Stores the pages from `move.first` to `end` that need it. The device copies adjacent pages, so a batch ends
 * at the first page that needs no copy, or that there is no memory for. */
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
        for (; held < wanted && needs_copying(c, &move, move.first + held, now, &ways[held]); held++) {
            blobs[held] = blob_new(d->page_bytes[move.kind]);
            if (!blobs[held])
                break;
            pages[held] = blobs[held]->data;
        }
        move.count = held;
        bool copied = held && d->copy(d, &move);
        for (int i = 0; i < held; i++) {
            if (copied)
                blob_store_put(c->setting.store, entry_name(t, move.kind, move.first + i), blobs[i], ways[i]);
            blob_release(blobs[i]);
        }
        move.first += held;
        if (held < wanted) /* skip the page that ended the batch */
            move.first++;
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
    /* A snapshot inside a message is taken wherever a step has just ended, so no step is cut short for it. */
    if (end - t->last_interval >= INTERVAL_PAGES) {
        want(c, t, end, BOUNDARY);
        wear_plan_interval(c, sequence, end);
        first_window = min_int(first, snapshot_start(c, end));
        t->last_interval = end;
    }
    capture_from(c, sequence, first, first_window, t->turn_began);
}

static digest extra_name(const prefix_cache *c, extra_page which)
{
    assert(which.page >= 0 && which.page < c->trails[which.sequence].named);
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
    /* An extra page can have been kept before its snapshot was paid for. Renewing it takes it to disk too. */
    bool has_extras = !digest_equal(t->extra_salt, (digest){0});
    for (extra_page one = {sequence, 0, t->extra_salt}; has_extras && one.page < end; one.page++)
        if (t->durable[one.page])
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
