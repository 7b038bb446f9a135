/* rating.h - how near each kernel comes to the card's measured ceilings, on layers of S's shape. */
#pragma once

#include "device/cuda/card.h"

#include <stdio.h>

bool rate_kernels(card *c, FILE *to, error *err);
