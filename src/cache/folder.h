/* folder.h - the cache's folder as a whole: what it holds, and making it smaller.
 *
 *     ROOT/MODEL/NAME     an entry (see disk.c); its modification time is its worth
 *     ROOT/MODEL/about    a line of text that says which model it is
 *
 * MODEL and NAME are digests in hex, and MODEL is the `file` of an identity. Files with other names are never
 * touched. It keeps no state, and any number of threads and processes may work on the folder at once. */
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
    int64_t newest; /* the greatest worth, in seconds of Unix time */
} folder_model;

/* Appends a folder_model for each model that has entries. */
void folder_list(const char *root, buffer *models);

/* Removes the entries of least worth, of any model, until at most `limit` bytes are left. Returns how many
 * are. */
size_t folder_trim(const char *root, size_t limit);

/* Removes every model's entries and folder. False if entries are left. */
bool folder_clear(const char *root);
