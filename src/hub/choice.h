/* choice.h - which of a repository's files make up the model that was asked for. It goes by their names
 * alone, and keeps no state. Private to this folder. */
#pragma once

#include "base/buffer.h"

#define LONGEST_FILE_NAME 512

typedef struct {
    char name[LONGEST_FILE_NAME]; /* within the repository */
    /* In hexadecimal: its SHA-256 if it is stored as a large file, and otherwise its Git id. Empty if a gated
     * repository hides it, or if the file was found in the cache, in which case `bytes` is 0 too. */
    char blob[65];
    size_t bytes;
} hub_file;

/* The name and the blob must fit. */
void hub_file_add(buffer *files, span name, span blob, size_t bytes);

typedef struct {
    span quant;        /* empty for the usual one; it ends with a NUL */
    const char *named; /* a file's name, or NULL to go by the quant */
    /* The files are all that the repository has. Otherwise nothing is chosen for want of a better: no lone
     * model, no draft model and no variant of the quant. */
    bool among_all;
    bool wants_draft;
    bool in_draft_repository; /* the repository's name says DFlash, so its files' names need not */
} file_choice;

/* Leaves only the model's parts in `files` (hub_file[]), in order. An error lists the models that there
 * are. */
bool choose_files(buffer *files, file_choice wanted, error *err);
