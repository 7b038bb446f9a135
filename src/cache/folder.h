/* folder.h - the cache's folder as a whole: what it holds, and making it smaller.
 *
 * ROOT/MODEL/ENTRY, where both names are digests, and ROOT/MODEL/about says which model it is. An entry's
 * modification time is its worth. Files with other names are never touched, and any number of processes may
 * work on the folder at once. */
#pragma once

#include "base/buffer.h"
#include "base/digest.h"
#include "base/files.h"

#define FOLDER_ABOUT "about"

/* `chosen`, or the user's default if that is NULL. */
file_path folder_root(const char *chosen);

typedef struct {
    digest_in_hex name;
    size_t entries, bytes;
    int64_t newest; /* Unix time */
} folder_model;

/* Appends a folder_model for each model that has entries. */
void folder_list(const char *root, buffer *models);

/* If there are more than `limit` bytes, removes the entries of least worth until `target` are left. Returns
 * what is left. */
size_t folder_trim(const char *root, size_t limit, size_t target);

/* False if entries are left. */
bool folder_clear(const char *root);
