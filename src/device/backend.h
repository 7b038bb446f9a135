/* backend.h - a way to reach GPUs: how to find, check, measure and open one. engine/gpus.c has the table.
 *
 * Whatever any GPU needs is in gpu/, and its memory is sized by plan/gpu_sizing.h. */
#pragma once

#include "device/host_experts.h"

#include <stdio.h>

typedef struct backend backend;

/* It lasts as long as the process. */
typedef struct {
    const backend *backend;
    void *handle;
} gpu;

typedef enum { GPU_DISCRETE, GPU_INTEGRATED, GPU_IF_NAMED } gpu_rank;

typedef struct {
    gpu gpu;
    plan_gpu planned;
    gpu_rank rank;
    char description[128];
    char address[32]; /* on the PCI bus, in lower case; may be empty */
    size_t total_memory;
} found_gpu;

#define MOST_FOUND 64

typedef struct {
    const char *workers; /* HOST:PORT of RPC workers, separated by commas; may be NULL */
    int count;
    found_gpu all[MOST_FOUND];
    /* Why that back end may have missed a GPU, with the remedy; else empty. */
    error cuda_obstacle, ggml_obstacle;
    bool has_unusable_card; /* ours surely has, so the user should hear of it */
} gpu_survey;

struct backend {
    const char *name;
    const char *(*version)(void); /* NULL in a build without this back end, as is everything below */

    /* Adds its devices. To find none is not a failure. */
    bool (*find)(gpu_survey *s, error *err);

    /* Whether the device gives right answers with the kernels that these models need; `err` names the kernel
     * that does not. May be NULL. */
    bool (*check)(void *handle, const model *const *models, int count, const tensor_type *kv_types,
                  error *err);

    /* The same for every kernel, in words, with their speeds. May be NULL. */
    bool (*report)(void *handle, FILE *to, error *err);

    /* Times a handoff and an upload, for the planner. */
    bool (*measure)(void *handle, plan_gpu *described, error *err);

    /* Allocates the plan's share `index`, and checks that the device can run it. Borrows its arguments. */
    stage *(*open)(void *handle, const stage_setting *setting, int index, host_experts *host, error *err);
};

extern const backend CUDA_BACKEND, GGML_BACKEND;
