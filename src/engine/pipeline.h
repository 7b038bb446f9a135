/* pipeline.h - the device that a plan describes: the CPU's stage, and then one for each GPU that has work.
 *
 * It owns the stages and the table of sequences. Only the engine's thread uses it, except for the device's
 * `count_experts`. */
#pragma once

#include "device/backend.h"

/* Borrows all its arguments. `gpus` has one for each of the plan's GPUs. `usage` is as in stage_setting. */
device *pipeline_open(const model *m, const kernels *k, const plan *made, pool *threads, const gpu *gpus,
                      float *usage, error *err);

/* Gives back the stages' memory, and takes it again, for a device whose sequences are empty. In between it
 * can only be rewound, counted and closed. Afterwards its weights must be uploaded again. */
void pipeline_close_stages(device *d);
bool pipeline_open_stages(device *d, error *err);

/* Copies each GPU's weights to it. The file must still be mapped, and not yet replaced by a private copy. */
bool pipeline_upload(device *d, error *err);

/* Tells the stages that the host's weights are where they will stay. Call it once those are loaded. */
void pipeline_settle(device *d);
