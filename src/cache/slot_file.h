/* slot_file.h - one sequence in one file, for llama-server's slot routes.
 *
 * A header, the tokens, every global page, the window layers' pages for the last window, and a checksum. */
#pragma once

#include "base/digest.h"
#include "device/sequences.h"

typedef struct {
    device *device;
    int sequence;
    int *tokens; /* [context] */
    digest model;
    const char *path;
    int vocabulary;
} slot_file;

bool slot_file_save(const slot_file *f, size_t *bytes, error *err);

/* Checks the whole file, and gives the number of its tokens. */
bool slot_file_check(const slot_file *f, int *length, error *err);

/* Replaces the sequence, which a failure leaves empty. The context must have room for `length`. */
bool slot_file_restore(const slot_file *f, int length, size_t *bytes, error *err);
