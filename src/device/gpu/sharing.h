/* sharing.h - how the CPU and a GPU divide the experts of a long step that are in RAM.
 *
 * Uploading an expert takes the same time however many rows chose it, and computing it on the CPU does not.
 * So the CPU takes the least chosen, as many as lets both end together. It keeps no state. */
#pragma once

#include "device/gpu/expert_cache.h"

/* Sorts `missing`, [count], whose demands are numbers of rows, from the least wanted. Returns how many of the
 * first the CPU should take. The bus also has `extra` more experts to carry. Unless they are `pinned`, the
 * CPU has to copy each that goes over it. */
int sharing_split(expert_demand *missing, int count, int extra, expert_costs costs, bool pinned);
