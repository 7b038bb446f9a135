/* controller.h - how many tokens to draft, and how many of a draft to verify.
 *
 * It goes for the most tokens a second. A step gives one token for each generation, and one more for each
 * draft token that is right along with all before it. These are pure functions of the estimates. */
#pragma once

#include "engine/speculation/estimates.h"

/* A step as far as it is planned. */
typedef struct {
    const timings *steps; /* how long the target's steps take */
    int rows;             /* so far, with the drafts of earlier slots */
    double tokens;        /* that it is expected to give */
    int least, most;      /* bounds on the length of the next slot's draft */
} step_outlook;

typedef struct {
    int count;     /* of draft tokens; 0 if none pays */
    double tokens; /* that they are expected to add */
    double rate;   /* of the whole step, in tokens a second */
} draft_choice;

/* For a draft that is still to be made, whose time by length is `drafting`. */
draft_choice controller_choose_length(step_outlook outlook, const track_record *r, const timings *drafting);

/* For a draft that is made, and took `spent` seconds. */
draft_choice controller_choose_part(step_outlook outlook, const track_record *r, const proposal *p,
                                    double spent);
