/* routing.h - which experts each live row uses. Private to this folder.
 *
 * It works in the pass's scratch, and the thread that runs the stage calls it. */
#pragma once

#include "device/cpu/pass.h"

/* Fills `scratch.choices`, [live rows][experts_used], with each row's best choice first. It reads the
 * router's outputs from `scratch.router_scores`, [rows][experts]. */
void route_rows(pass *p, const layer_weights *w);

/* Sorts the choices by expert into `scratch.routed_rows` and `scratch.routed_weights`, leaving out NO_EXPERT.
 * Expert e has those from starts[e] up to starts[e + 1], with their rows in ascending order. `starts` has
 * room for one more than the experts. */
void route_by_expert(pass *p, int *starts);
