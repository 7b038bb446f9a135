/* proposal.h - a guess at the next tokens. */
#pragma once

#include "model/model.h"

typedef struct {
    int count;
    int tokens[MAX_DRAFT];        /* the first `count` */
    float confidences[MAX_DRAFT]; /* from 0 to 1; the controller learns what they are worth */
} proposal;
