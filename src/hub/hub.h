/* hub.h - models from Hugging Face, kept in the same cache as its own tools keep them.
 *
 * It keeps nothing between calls. The command's thread calls it before a model is loaded, and it blocks while
 * it downloads. Several processes can share the cache. */
#pragma once

#include "base/files.h"

typedef struct {
    const char *model;    /* OWNER/NAME[:QUANT], or a short name with or without the :QUANT */
    const char *file;     /* instead of choosing by the quant; may be NULL */
    const char *revision; /* NULL for main */
    const char *token;    /* NULL or empty for $HF_TOKEN, or else the stored one */
    bool offline;
    bool wants_draft; /* a DFlash draft model, rather than the model beside it */
} hub_request;

/* Gives the path of the model's first file, downloading what is missing. What is already there is used
 * without the network, unless `refresh`. */
bool hub_get(const hub_request *r, bool refresh, file_path *out, error *err);
