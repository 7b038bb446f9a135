/* download.h - one file into the cache's blobs, resumed and checked. Private to this folder.
 *
 * It borrows its arguments, and blocks the caller's thread. */
#pragma once

#include "hub/choice.h"

typedef struct {
    const char *url, *token; /* the token may be NULL */
    const char *path;        /* of the blob */
    const char *lock_path;   /* the lock that huggingface_hub takes for that blob */
    const hub_file *file;
} download;

/* How many bytes are still to come of a blob whose whole size is `bytes`. */
size_t download_missing(const char *path, size_t bytes);

/* Does nothing if the blob is there. If another process is downloading it, it waits for that. */
bool download_run(const download *d, error *err);
