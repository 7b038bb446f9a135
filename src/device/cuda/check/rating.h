/* rating.h - how near each kernel comes to the card's measured ceilings, on layers of S's shape.
 *
 * It runs on the caller's thread, and keeps nothing. */
#pragma once

#include "device/cuda/card.h"

#include <stdio.h>

/* Prints the ceilings, and a line for each kernel and type. */
bool rate_kernels(card *c, FILE *to, error *err);
