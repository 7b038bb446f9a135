/* download.h - one file into the cache's blobs, resumed and checked. Private to this folder. */
#pragma once

#include "hub/choice.h"

typedef struct {
    const char *url, *token;
    const char *path, *lock_path; /* the lock is the one that huggingface_hub takes */
    const hub_file *file;
} download;

/* How many bytes it still needs. */
size_t download_missing(const char *path, size_t bytes);

bool download_run(const download *d, error *err);
