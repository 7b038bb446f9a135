/* routing.h - which experts each live row uses. Private to this folder. */
#pragma once

#include "device/cpu/pass.h"

/* Fills the choices of the live rows from their router scores. */
void route_rows(pass *p, const layer_weights *w);

/* Sorts the choices by expert into routed_rows and routed_weights, leaving out NO_EXPERT. Expert e has those
 * from starts[e] to starts[e + 1]. */
void route_by_expert(pass *p, int *starts);
