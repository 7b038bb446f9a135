/* cache.c - choosing the budgets and the density of snapshots from the plan, and opening the tiers that are
 * on. */
#include "cache/cache.h"

#include "base/log.h"
#include "base/numbers.h"
#include "cache/folder.h"
#include "cache/migration.h"

#define MOST_UNASKED (8 * GIB)   /* of memory, unless the user asks for more */
#define NO_BUDGET (SIZE_MAX / 2) /* beyond any disk, and still safe to add to */

/* Unless the user names an amount, it is never so much that weights would be pushed out of memory. */
static size_t memory_budget(const cache_options *options, const plan *p)
{
    size_t taken = share_bytes(&p->host) + p->host.margin + (options->disk_mib ? DISK_QUEUE_BYTES : 0);
    size_t spare = p->host.capacity - min_size(taken, p->host.capacity);
    if (options->memory_mib == CACHE_UNCHOSEN)
        return min_size(spare / 2, MOST_UNASKED);
    if (options->memory_mib == CACHE_UNLIMITED)
        return spare;
    if ((size_t)options->memory_mib * MIB > spare)
        log_warning("--cache-ram %d is more than the %zu MiB that the model leaves free; a full cache will "
                    "push out weights",
                    options->memory_mib, spare / MIB);
    return (size_t)options->memory_mib * MIB;
}

static snapshot_density density_for(const plan *p)
{
    if (plan_streams_experts(p))
        return SNAPSHOTS_FEW;
    return plan_uses_gpu(p) ? SNAPSHOTS_AT_MARKS : SNAPSHOTS_EVERYWHERE;
}

static void open_disk(cache *c, const char *root, size_t budget, const model *m, const plan *p)
{
    error err;
    buffer about = {0};
    char *whole_path = realpath(m->file->path, NULL);
    /* This text is stored, and migration_adopt_prompts recognises a model's earlier folders by it. */
    buffer_printf(&about, "%s, KV %s/%s, YaRN factor %g", whole_path ? whole_path : m->file->path,
                  type_find(p->capacity.kv_types[KV_KEYS])->name,
                  type_find(p->capacity.kv_types[KV_VALUES])->name, m->shape.global_rope.factor);
    migration_adopt_prompts(&c->identity, root, buffer_span(&about));
    c->disk = disk_open(root, c->identity.file, buffer_span(&about), budget, &err);
    if (!c->disk)
        log_warning("the prompt cache will not use the disk: %s; --cache-dir names another folder",
                    err.message);
    free(whole_path);
    buffer_free(&about);
}

static void log_budgets(const prefix_setting *setting, const char *root)
{
    size_t memory_mib = setting->memory_budget / MIB;
    if (setting->disk_budget == 0)
        log_info("prompt cache: up to %zu MiB in memory, and none on disk", memory_mib);
    else if (setting->disk_budget == NO_BUDGET)
        log_info("prompt cache: up to %zu MiB in memory, and any amount in %s", memory_mib, root);
    else
        log_info("prompt cache: up to %zu MiB in memory, and %zu MiB in %s", memory_mib,
                 setting->disk_budget / MIB, root);
}

bool cache_open(cache *c, const cache_options *options, const model *m, const plan *p, device *d, error *err)
{
    *c = (cache){0};
    if (!identity_of(&c->identity, m, p, err))
        return false;
    file_path root = folder_root(options->folder);
    prefix_setting setting = {.device = d,
                              .memory_budget = memory_budget(options, p),
                              .disk_budget =
                                  options->disk_mib < 0 ? NO_BUDGET : (size_t)options->disk_mib * MIB,
                              .density = density_for(p)};
    if (setting.disk_budget)
        open_disk(c, root.text, setting.disk_budget, m, p);
    if (!c->disk)
        setting.disk_budget = 0;
    log_budgets(&setting, root.text);
    if (!setting.memory_budget && !c->disk)
        return true;
    setting.store = c->pages = blob_store_open(setting.memory_budget, c->disk);
    if (!c->pages)
        return fail(err, "not enough memory for the prompt cache");
    c->prefixes = prefix_open(setting, err);
    return c->prefixes != NULL;
}

void cache_close(cache *c)
{
    prefix_close(c->prefixes);
    blob_store_close(c->pages);
    disk_close(c->disk);
}
