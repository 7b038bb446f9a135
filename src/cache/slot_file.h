/* slot_file.h - one sequence in one file, for llama-server's slot routes.
 *
 * A header, the tokens, every global page, the window layers' pages for the last window, and a checksum.
 * These read only the device's sizes, so they need not run on its thread. */
#pragma once

#include "base/digest.h"
#include "device/sequences.h"

typedef struct {
    const device *device;
    int sequence;
    int *tokens; /* [context] */
    digest model;
    const char *path;
    int vocabulary;
    /* Has the device copy pages. After a failure, it has set the caller's error. */
    bool (*copy)(void *context, const page_transfer *move);
    void *context;
} slot_file;

bool slot_file_save(const slot_file *f, int length, size_t *bytes, error *err);

/* Checks the whole file, and gives the number of its tokens. */
bool slot_file_check(const slot_file *f, int *length, error *err);

/* Fills a sequence that is resumed at `length`. After a failure, it must be emptied. */
bool slot_file_restore(const slot_file *f, int length, size_t *bytes, error *err);
