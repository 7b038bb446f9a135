/* check.h - a card's kernels against their plain twins, on a small made-up model. They are the back end's
 * `check` and `report`. */
#pragma once

#include "model/model.h"

#include <stdio.h>

/* With the weight types of these models and these KV types. It takes a fraction of a second. */
bool check_for_models(void *handle, const model *const *models, int count, const tensor_type *kv_types,
                      error *err);

/* With every type. Then it rates each kernel against the card's ceilings. */
bool check_and_report(void *handle, FILE *to, error *err);
