/* codebooks.h - the IQ types' codebooks, which ggml has but does not export, read by decoding each entry. */
#pragma once

#include "kernels/coded.h"

/* NULL for a type that has none. It lasts as long as the process. */
const codebook_entry *codebook_of(tensor_type type);
