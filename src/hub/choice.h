/* choice.h - which of a repository's files make up the model that was asked for. Private to this folder. */
#pragma once

#include "base/buffer.h"

#define LONGEST_NAME 512

typedef struct {
    char name[LONGEST_NAME]; /* within the repository */
    char blob[65];           /* its SHA-256 if it is stored as a large file, and otherwise its Git id */
    size_t bytes;
} hub_file;

/* Leaves only the model's parts in `files`, in order. `named` is a file's name, or NULL to go by `quant`,
 * which may be empty. */
bool choose_files(buffer *files, span quant, const char *named, error *err);
