/* migration.h - prompts and slots that the first release stored while ggml ran some layers.
 *
 * Those *block layers* are the model's last. Their part of a page is [side][head], each in ggml's blocks,
 * where the CPU's is [head][side]. The model's identity included how many layers the CPU had, and trying each
 * number finds it again. Such pages are rearranged as they are restored; nothing is rounded.
 *
 * It keeps no state, and any thread may call it. */
#pragma once

#include "cache/identity.h"
#include "device/sequences.h"

/* The number of block layers in a slot that was saved under `contents`. 0 if it is not such a slot of this
 * model. */
int migration_block_layers(const identity *ours, digest contents);

/* Moves the entries of this model's earlier folders under `root` into its present one, each marked with its
 * number of block layers. `about` is the text that describes the model in those folders. */
void migration_adopt_prompts(const identity *ours, const char *root, span about);

/* Writes the page `stored` to `out` in the CPU's layout. Both have `bytes`, and they do not overlap. */
void migration_convert_page(uint8_t *out, const uint8_t *stored, size_t bytes, const sequences *table,
                            layer_kind kind, int block_layers);
