/* transfers.h - what holds for any GPU when weights go to it, and when logits and pages come back. */
#pragma once

#include "device/stage.h"

/* Brings weights into memory, if they are a file's. */
bool weights_fetch(const stage_setting *setting, span weights, error *err);

/* They are on the GPU now. Unless the CPU also reads them, they leave RAM. */
void weights_uploaded(const stage_setting *setting, span weights, bool also_on_host, upload_progress *p);

/* The same for an expert that went into a cache, from any thread. */
void expert_cached(const stage_setting *setting, int layer, int expert);

/* False, with a message, if one is infinite or NaN. */
bool logits_check(const float *logits, size_t count, error *err);

/* A GPU reuses pages without clearing them, so the end of a sequence's last page can be another client's.
 * This clears that end in the `bytes` at `offset` of pages that were copied out. */
void pages_clear_unused(const sequences *table, const page_transfer *t, size_t offset, size_t bytes);
