/* routing.h - which experts each live row uses. Private to this folder. */
#pragma once

#include "device/cpu/pass.h"

/* From the router's output, fills routed_rows and routed_weights: expert e has the entries from starts[e] up
 * to starts[e + 1], in row order. */
void route_rows(pass *p, const layer_weights *w, int *starts);
