/* gpu_selection.h - which of the devices that were found are used: those that --device names, or the default.
 *
 * Pure functions of a survey, which they borrow. A device is given by its index there. */
#pragma once

#include "base/span.h"
#include "engine/gpus.h"

typedef struct {
    int count, indices[MAX_GPUS]; /* in the order in which they take layers */
} gpu_selection;

/* Whether two back ends have found one card. */
bool is_same_card(const found_gpu *a, const found_gpu *b);

/* Whether it is used when none is named. `hides_nvidia` is that the user has set CUDA_VISIBLE_DEVICES, and so
 * would not expect Vulkan to reach the cards that it leaves out. */
bool gpu_is_default(const gpu_survey *s, int index, bool hides_nvidia);

bool gpu_select(const gpu_survey *s, const gpu_choice *choice, bool hides_nvidia, gpu_selection *chosen,
                error *err);

/* Two steps of gpu_select, for a machine that is only assumed and so has no survey. The first refuses a
 * device that was named before. The second applies -sm none and --main-gpu. */
bool gpu_selection_add_named(gpu_selection *chosen, int index, span name, error *err);
bool gpu_selection_keep_main(gpu_selection *chosen, const gpu_choice *choice, error *err);
