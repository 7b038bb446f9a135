/* shape.h - a Laguna model's sizes and constants, read from its metadata and checked.
 *
 * A shape is a plain value with no pointers, and any thread may use these functions. */
#pragma once

#include "gguf/gguf.h"

#define SHAPE_HEAD_SIZE 128
#define SHAPE_MAX_LAYERS 256
#define SHAPE_MAX_EXPERTS 1024
#define SHAPE_MAX_KV_HEADS 64
#define SHAPE_MAX_GROUP 32 /* query heads for one KV head */
#define SHAPE_MAX_CONTEXT 1048576

/* llama.cpp's floor for the router's denominator, which keeps scores that all underflow from dividing by
 * zero. */
#define SMALLEST_SCORE_SUM 0x1p-14f

typedef struct {
    int dims;                    /* how many of a head's values rotate */
    double base;                 /* pair i turns by base^(-2i / dims) radians for each position */
    double factor;               /* how many times YaRN stretches the context; 1 turns it off */
    int original_context;        /* tokens, before the stretch */
    double beta_fast, beta_slow; /* rotations over the original context; see rope_init */
} rope_settings;

/* What the user asks for in place of the file's YaRN settings. A zero keeps the file's value. */
typedef struct {
    double factor;
    int original_context;
} yarn_override;

typedef struct {
    int heads;    /* of queries; a multiple of kv_heads */
    bool sliding; /* a window layer, and not a global one */
    bool dense;   /* one wide feed-forward network instead of experts */
} layer_shape;

typedef struct {
    int vocabulary;
    int hidden;  /* the width of the residual; like every width here, a multiple of 32 */
    int context; /* the most tokens that the model reaches, with YaRN */
    int kv_heads;
    int window; /* positions that a window layer sees, its own included; 0 if the model has no window */
    int dense_width, expert_width, shared_width; /* inside each kind of network; 0 if no layer has it */
    int experts, experts_used;                   /* routed ones: in a layer, and for one token */
    float epsilon;                               /* of every RMS norm */
    float routed_scale;     /* a factor of the routed experts' outputs, but not of the shared one's */
    bool normalize_routing; /* the chosen experts' scores are divided by their sum */
    rope_settings global_rope, sliding_rope;
    int layer_count;
    layer_shape layers[SHAPE_MAX_LAYERS];
} shape;

/* Fails, naming the key, if the file is not a Laguna model or passes the limits above. May log warnings. */
bool shape_read(shape *s, const gguf *file, yarn_override yarn, error *err);

/* The number of window layers. */
int shape_sliding_layers(const shape *s);

typedef enum { FAMILY_OTHER, FAMILY_S_2_1, FAMILY_XS_2_1, FAMILY_XS_2, FAMILY_M_1 } family;

/* Which published model a file is. File names and `general.name` are often wrong, so this goes by shape. */
family shape_family(const shape *s, const gguf *file);
const char *family_name(family f);
