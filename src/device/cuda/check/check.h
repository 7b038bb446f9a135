/* check.h - a card's kernels against their plain twins, on a small made-up model. These are the back end's
 * `check` and `report`, and `handle` is a card.
 *
 * They run on the caller's thread, and free the stages that they open before they return. */
#pragma once

#include "model/model.h"

#include <stdio.h>

/* The self-check before a model is loaded: with the weight types of these `count` models, and with
 * `kv_types`, which is [KV_SIDES]. `err` names the first kernel that is wrong. */
bool check_for_models(void *handle, const model *const *models, int count, const tensor_type *kv_types,
                      error *err);

/* `lagoon check-gpu`: the same with every type, and then each kernel's speed against the card's ceilings. */
bool check_and_report(void *handle, FILE *to, error *err);
