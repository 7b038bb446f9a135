/* shape.h - a Laguna model's sizes and constants, read from its metadata and checked. */
#pragma once

#include "gguf/gguf.h"

#define SHAPE_HEAD_SIZE 128
#define SHAPE_MAX_LAYERS 256
#define SHAPE_MAX_EXPERTS 1024
#define SHAPE_MAX_GROUP 32 /* query heads for one KV head */
#define SHAPE_MAX_CONTEXT 1048576

/* llama.cpp's floor for the router's denominator, which keeps scores that all underflow from dividing by
 * zero. */
#define SMALLEST_SCORE_SUM 0x1p-14f

typedef struct {
    int dims; /* how many of a head's values rotate */
    double base;
    double factor; /* YaRN's; 1 turns it off */
    int original_context;
    double beta_fast, beta_slow;
} rope_settings;

/* Zero keeps the file's value. */
typedef struct {
    double factor;
    int original_context;
} yarn_override;

typedef struct {
    int heads;
    bool sliding; /* sees only the window */
    bool dense;   /* one wide feed-forward network instead of experts */
} layer_shape;

typedef struct {
    int vocabulary, hidden, context;
    int kv_heads, window;
    int dense_width, expert_width, shared_width;
    int experts, experts_used;
    float epsilon, routed_scale;
    bool normalize_routing;
    rope_settings global_rope, sliding_rope;
    int layer_count;
    layer_shape layers[SHAPE_MAX_LAYERS];
} shape;

bool shape_read(shape *s, const gguf *file, yarn_override yarn, error *err);

int shape_sliding_layers(const shape *s);

typedef enum { FAMILY_OTHER, FAMILY_S_2_1, FAMILY_XS_2_1, FAMILY_XS_2, FAMILY_M_1 } family;

/* Which published model a file is. File names and `general.name` are often wrong, so this goes by shape. */
family shape_family(const shape *s, const gguf *file);
const char *family_name(family f);
