/* cache.h - the prompt cache's parts, opened together for one model and plan.
 *
 * It owns the disk's writer and the stored pages. It is opened and closed while no step runs. */
#pragma once

#include "cache/identity.h"
#include "cache/prefix.h"

#define CACHE_UNLIMITED (-1)
#define CACHE_UNCHOSEN (-2)

typedef struct {
    int memory_mib, disk_mib; /* 0 turns a tier off */
    const char *folder;       /* NULL for the user's cache */
} cache_options;

#define CACHE_DEFAULTS ((cache_options){.memory_mib = CACHE_UNCHOSEN, .disk_mib = 32768})

typedef struct {
    identity identity;
    disk *disk; /* NULL if that tier is off */
    blob_store *pages;
    prefix_cache *prefixes; /* NULL if both are */
} cache;

/* Logs what it chose. A folder that cannot be used is only a warning. Close it after a failure too. */
bool cache_open(cache *c, const cache_options *options, const model *m, const plan *p, device *d, error *err);
void cache_close(cache *c);
