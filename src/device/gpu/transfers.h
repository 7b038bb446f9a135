/* transfers.h - what holds for any GPU when weights go to it, and when logits and pages come back.
 *
 * It keeps no state. The thread that loads the model or runs a step calls it, except where noted. */
#pragma once

#include "device/stage.h"

/* Brings weights into memory, if they are a file's. */
bool weights_fetch(const stage_setting *setting, span weights, error *err);

/* Counts weights that have reached the GPU in the progress, and releases them from RAM. Those that are
 * `also_on_host`, for the CPU to read, stay unless RAM is too small for all of its weights. */
void weights_uploaded(const stage_setting *setting, span weights, bool also_on_host, upload_progress *p);

/* If RAM is too small for the host's weights, releases an expert that has been copied into a frame. Any
 * thread may call it. */
void expert_cached(const stage_setting *setting, int layer, int expert);

/* False, with a message, if one is infinite or NaN. */
bool logits_check(const float *logits, size_t count, error *err);

/* A GPU reuses pages without clearing them, so the end of a sequence's last page can be another client's.
 * After pages were copied out, this clears that end in one stage's part of the page: `bytes`
 * from `offset`. */
void pages_clear_unused(const sequences *table, const page_transfer *t, size_t offset, size_t bytes);
