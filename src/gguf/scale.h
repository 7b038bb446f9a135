/* scale.h - the tensor NAME.scale, which llama.cpp's converter writes beside an NVFP4 tensor NAME.weight.
 *
 * It has a factor for each expert, or only one, by which every weight is multiplied. Any thread may look. */
#pragma once

#include "gguf/gguf.h"

/* NULL if there is none. */
const gguf_tensor *gguf_find_scale(const gguf *g, const gguf_tensor *weights);

/* Checks its type and size. *factors points into the file. */
bool gguf_read_scale(const gguf_tensor *scale, const gguf_tensor *weights, const float **factors, error *err);
