/* call_mask.h - the bytes that can follow a tool's name, if its arguments are to fit a schema.
 *
 * It leads the model through the usual markup:
 *
 *     <arg_key>KEY</arg_key><arg_value>VALUE</arg_value> ... </tool_call>
 *
 * A '<' in a value may be text or the start of </arg_value>, so both are followed until one fails or the next
 * tag has plainly begun. Where a value quotes markup, only the parser's look at the whole call can tell where
 * it ends. The mask then lets go, and the parser's own check of the arguments is what keeps an invalid call
 * from being returned.
 *
 * After a refusal it is of no more use, so try bytes on a copy. Its constraint owns it, and runs it on the
 * engine's thread. */
#pragma once

#include "chat/constraint/arguments.h"

/* Zeroed, it can be begun, copied to or freed. */
typedef struct {
    argument_matcher value; /* supposes that the current value goes on */
    argument_matcher
        rest; /* supposes that it ended at the last '<' that could end it, or that none is open */
    struct {
        bool value_fits, rest_fits; /* which of those two are still alive */
        unsigned char phase;        /* where `rest` is in the markup */
        const char *tag;            /* the one that it is spelling, or NULL */
        int spelled;                /* bytes so far of that tag, or of the key */
        int spaces;                 /* bytes of white space before the tag */
        size_t start;               /* the offset of the value in the reply */
        unsigned quotes; /* a bit for each kind of quotation mark that is open on the value's line */
        bool is_quoted;  /* the markup began inside a quotation, or inside unfinished JSON */
    } at;                /* the plain values, which one assignment copies */
} call_mask;

typedef enum {
    CALL_REFUSES,
    CALL_GOES_ON,
    CALL_ENDS,    /* that was the last byte of </tool_call> */
    CALL_LETS_GO, /* the byte is taken, but the mask cannot follow the call any further */
} call_step;

bool call_mask_begin(call_mask *m, const schema_set *set, int node, bool steered);
void call_mask_copy(call_mask *to, const call_mask *from);
void call_mask_free(call_mask *m);

/* After the model has been refused a token; see matcher.h. */
void call_mask_steer(call_mask *m);

/* `text` is the whole reply so far, of which it takes the last byte. */
call_step call_mask_feed(call_mask *m, span text);

/* Whether the turn may end here, either completing the call or leaving it plainly cut. */
bool call_mask_end(call_mask *m);
