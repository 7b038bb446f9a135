/* backend.h - a way to reach GPUs: how to find, check, measure and open one. engine/gpus.c has the table.
 *
 * Whatever any GPU needs is in gpu/, and its memory is sized by plan/gpu_sizing.h. A back end owns the
 * handles of its devices. The thread that opens the engine makes these calls, one at a time. */
#pragma once

#include "device/host_experts.h"

#include <stdio.h>

typedef struct backend backend;

/* One device. `handle` means something only to its back end, and lasts as long as the process. */
typedef struct {
    const backend *backend;
    void *handle;
} gpu;

/* Whether a device is used when the user names none. A discrete one is. An integrated one is unless the
 * machine also has a discrete one. The last kind never is. */
typedef enum { GPU_DISCRETE, GPU_INTEGRATED, GPU_IF_NAMED } gpu_rank;

/* A device as its back end describes it. Two back ends may find the same card, which `address` then shows. */
typedef struct {
    gpu gpu;
    plan_gpu planned; /* what the planner needs to know of it */
    gpu_rank rank;
    char description[128];
    char address[32];    /* on the PCI bus, in lower case; may be empty */
    size_t total_memory; /* bytes */
} found_gpu;

#define MOST_FOUND 64

/* The devices of all back ends. The caller sets `workers`, and each back end's `find` adds to the rest. */
typedef struct {
    const char *workers; /* HOST:PORT of RPC workers, separated by commas; may be NULL */
    int count;
    found_gpu all[MOST_FOUND];
    /* What could keep a GPU from that back end, such as a missing driver, with the remedy; else empty. */
    error cuda_obstacle, ggml_obstacle;
    bool has_unusable_card; /* a card is known to be left out, so the user should hear of `cuda_obstacle` */
} gpu_survey;

struct backend {
    const char *name;
    const char *(*version)(void); /* NULL in a build without this back end, as is everything below */

    /* Adds this back end's devices to the survey. To find none is not a failure. */
    bool (*find)(gpu_survey *s, error *err);

    /* Whether the device gives right answers with the kernels that these models need; `err` names the kernel
     * that does not. May be NULL. */
    bool (*check)(void *handle, const model *const *models, int count, const tensor_type *kv_types,
                  error *err);

    /* Checks every kernel, and prints the results and speeds to `to`. May be NULL. */
    bool (*report)(void *handle, FILE *to, error *err);

    /* Times a handoff to the CPU and an upload, and writes them into `described` for the planner. */
    bool (*measure)(void *handle, plan_gpu *described, error *err);

    /* Opens a stage for the plan's `gpus[index]`: allocates its memory, and checks that the device can run
     * it. The stage borrows `host` and what `setting` points to. Returns NULL on failure. */
    stage *(*open)(void *handle, const stage_setting *setting, int index, host_experts *host, error *err);
};

extern const backend CUDA_BACKEND, GGML_BACKEND;
