/* proposal.h - a guess at the next tokens. */
#pragma once

#include "model/model.h"

#define CONFIDENCE_LEVELS 6

typedef struct {
    int count;
    int tokens[MAX_DRAFT];
    float confidences[MAX_DRAFT]; /* from 0 to 1; the controller learns what they are worth */
} proposal;
