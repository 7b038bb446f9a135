/* pipeline.h - the device that a plan describes: the CPU's stage, and then one for each GPU that has work. */
#pragma once

#include "device/ggml/gpus.h"

/* Borrows all its arguments. `gpus` has a handle for each of the plan's GPUs. */
device *pipeline_open(const model *m, const kernels *k, const plan *made, pool *threads, gpu *const *gpus,
                      error *err);

/* Copies their weights to the GPUs. The file must still be mapped. */
bool pipeline_upload(device *d, error *err);
