/* call_mask.h - the bytes that can follow a tool's name, if its arguments are to fit a schema.
 *
 * It leads the model through the usual markup. A '<' in a value may be text or the start of </arg_value>, so
 * both are followed until one fails or the next tag has plainly begun. Where a value quotes markup, only the
 * parser's look at the whole call can tell where it ends. The mask then lets go, and the parser's own check
 * of the arguments is what keeps an invalid call from being returned.
 *
 * After a refusal it is of no more use, so try bytes on a copy.
 *
 * Its constraint owns it, and runs it on the engine's thread. */
#pragma once

#include "chat/constraint/arguments.h"

/* Zeroed, it can be begun, copied to or freed. */
typedef struct {
    argument_matcher value; /* if the current value goes on */
    argument_matcher rest;  /* if it has ended, or there is none */
    struct {
        bool value_fits, rest_fits;
        unsigned char step; /* of the markup after the value */
        const char *tag;
        int spelled, spaces;
        size_t start;    /* of the value */
        unsigned quotes; /* which marks are open on the value's line */
        bool is_quoted;  /* the markup began inside those */
    } at;
} call_mask;

typedef enum { CALL_REFUSES, CALL_GOES_ON, CALL_ENDS, CALL_LETS_GO } call_step;

bool call_mask_begin(call_mask *m, const schema_set *set, int node, bool steered);
void call_mask_copy(call_mask *to, const call_mask *from);
void call_mask_free(call_mask *m);

/* After the model has been refused a token; see matcher.h. */
void call_mask_steer(call_mask *m);

/* Takes the last byte of the reply so far. */
call_step call_mask_feed(call_mask *m, span text);

/* Whether the turn may end here, either completing the call or leaving it plainly cut. */
bool call_mask_end(call_mask *m);
