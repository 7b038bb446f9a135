/* migration.h - prompts and slots that the first release stored while ggml ran some layers.
 *
 * Those layers' part of a page is [side][head], each in ggml's blocks, and the model's identity included how
 * many layers the CPU had. Such pages are rearranged as they are restored; nothing is rounded. */
#pragma once

#include "cache/identity.h"
#include "device/sequences.h"

/* How many of the last layers are in blocks in a slot that was saved under `contents`. 0 if it is not such a
 * slot of this model. */
int migration_block_layers(const identity *ours, digest contents);

/* Moves the entries of such folders under `root` into this model's, marked. `about` is its description. */
void migration_adopt_prompts(const identity *ours, const char *root, span about);

/* Writes a page in today's layout. The two do not overlap. */
void migration_convert_page(uint8_t *out, const uint8_t *stored, size_t bytes, const sequences *table,
                            layer_kind kind, int block_layers);
