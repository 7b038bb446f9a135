/* slot_file.h - one sequence in one file, for llama-server's slot routes.
 *
 * It borrows everything. These read only the device's sizes, and leave its pages to `copy`, so they run on a
 * request's thread. */
#pragma once

#include "cache/identity.h"
#include "device/sequences.h"

typedef struct {
    const device *device;
    int sequence;
    int *tokens; /* [context] */
    const identity *model;
    const char *path;
    int vocabulary;
    /* Has the device copy pages. After a failure, it has set the caller's error. */
    bool (*copy)(void *context, const page_transfer *move);
    void *context;
} slot_file;

/* Saves the first `length` tokens, which are all of the sequence's. *bytes is the size of the file. */
bool slot_file_save(const slot_file *f, int length, size_t *bytes, error *err);

/* Checks the whole file, and gives the number of its tokens. */
bool slot_file_check(const slot_file *f, int *length, error *err);

/* Fills `tokens`, and a sequence that the device has resumed at `length`, which slot_file_check gave. After a
 * failure, the sequence must be emptied. */
bool slot_file_restore(const slot_file *f, int length, size_t *bytes, error *err);
