/* costs.h - what a placement is expected to cost in time. Pure functions, private to this folder. */
#pragma once

#include "plan/plan.h"

/* The share of routed choices that a cache holding this share of the experts serves. */
double costs_hit_rate(double cached_share);

/* Whether a GPU with room for `held_share` of the experts decodes faster by caching that part of every
 * layer's than by keeping that part of the layers whole. */
bool costs_favour_cache(const model *m, const plan_machine *machine, const plan_gpu *gpu, double held_share);

/* Needs the plan's token_bytes. */
speed_estimate costs_of_token(const plan *p, const model *m, const plan_machine *machine);

expert_costs costs_of_expert(const model *m, const plan_machine *machine, const plan_gpu *gpu);

/* The shortest step for which uploading its experts beats computing them all on the CPU, or
 * NEVER_STREAM. */
int costs_stream_rows(const model *m, const plan_machine *machine, const plan_gpu *gpu, int step_rows);
