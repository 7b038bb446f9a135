/* cache.h - the prompt cache's parts, opened together for one model and plan.
 *
 *     prefix.h        decides which pages to keep, and copies them to and from the device
 *     blob_store.h    keeps them in memory, by name
 *     disk.h          keeps them in files, in the folder that identity.h names
 *
 * It owns all three. It is opened and closed while no step runs, and each part says which threads may use
 * it. */
#pragma once

#include "cache/identity.h"
#include "cache/prefix.h"

#define CACHE_UNLIMITED (-1) /* all spare memory, or any amount of disk */
#define CACHE_UNCHOSEN (-2)  /* for memory only: half of what is spare, up to a limit */

typedef struct {
    int memory_mib, disk_mib; /* 0 turns a tier off */
    const char *folder;       /* NULL for the user's cache */
} cache_options;

#define CACHE_DEFAULTS ((cache_options){.memory_mib = CACHE_UNCHOSEN, .disk_mib = 32768})

typedef struct {
    identity identity;
    disk *disk;             /* NULL if that tier is off */
    blob_store *pages;      /* NULL if both tiers are off */
    prefix_cache *prefixes; /* likewise */
} cache;

/* Logs what it chose. A folder that cannot be used is only a warning. Close it after a failure too. */
bool cache_open(cache *c, const cache_options *options, const model *m, const plan *p, device *d, error *err);
void cache_close(cache *c);
