/* recipe.h - which type each tensor of a file should get. Pure functions, which read only the file's
 * header. */
#pragma once

#include "gguf/gguf.h"

#define MAX_OVERRIDES 64

typedef enum { PRESET_NONE, PRESET_ATTN_Q8, PRESET_Q8_0, PRESET_Q4_K_M, PRESET_Q5_K_M } preset;

/* In the order of the presets, from the one after PRESET_NONE. */
#define PRESET_NAMES "attn-q8|q8_0|q4_k_m|q5_k_m"

typedef struct {
    span pattern; /* a regular expression, found anywhere in the name */
    tensor_type type;
} type_override;

typedef struct {
    preset preset;
    type_override overrides[MAX_OVERRIDES]; /* the first that matches wins, also over the preset */
    int override_count;
    bool allow_requantizing; /* from one quantized type to another */
} recipe;

/* Fills `types`, [tensor_count], in the order of `file->tensors`. Routers, norms and biases keep theirs. */
bool recipe_apply(const recipe *r, const gguf *file, tensor_type *types, error *err);

/* The value of general.file_type, which is llama.cpp's number for the mix; -1 to keep the file's. */
int recipe_file_type(const recipe *r);
