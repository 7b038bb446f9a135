/* choice.h - which of a repository's files make up the model that was asked for. Private to this folder. */
#pragma once

#include "base/buffer.h"

#define LONGEST_NAME 512

typedef struct {
    char name[LONGEST_NAME]; /* within the repository */
    char blob[65];           /* its SHA-256 if it is stored as a large file, and otherwise its Git id */
    size_t bytes;
} hub_file;

/* The name and the blob must fit. */
void hub_file_add(buffer *files, span name, span blob, size_t bytes);

typedef struct {
    span quant;        /* may be empty */
    const char *named; /* a file's name, or NULL to go by the quant */
    /* The files are all that the repository has. Otherwise nothing is chosen for want of a better: no lone
     * model, no draft model and no variant of the quant. */
    bool among_all;
    bool wants_draft;
    bool in_draft_repository; /* by its name; its files' names then need not say so */
} file_choice;

/* Leaves only the model's parts in `files`, in order. */
bool choose_files(buffer *files, file_choice wanted, error *err);
