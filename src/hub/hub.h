/* hub.h - models from Hugging Face, kept in the same cache as its own tools keep them. */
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

/* The first file's path. What is already there is used without the network, unless `refresh`. */
bool hub_get(const hub_request *r, bool refresh, file_path *out, error *err);
