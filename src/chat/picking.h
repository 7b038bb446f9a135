/* picking.h - choosing a reply's tokens, and the guards that step in meanwhile. Private to reply.c.
 *
 * A token is the model's own draw unless the request's rules refuse it. A guard may force the tokens that
 * close the reasoning, make the model go on in words, or end the reply. It never chooses a call or a value.
 *
 * All state is the reply's. These run on the engine's thread. */
#pragma once

#include "chat/reply.h"

/* The generation's `pick`. */
token_outcome picking_pick(generation *g, float *logits, const int *history, int length, int *token,
                           error *err);

/* The parser's sink, whose context is the reply. In a tool loop it withholds the calls. */
void picking_hear(void *context, reply_part part, span text);

/* Call it once the parser has finished. It tells the listener what was withheld, but leaves the calls out if
 * they all repeat the loop's. Returns whether it has left them out. */
bool picking_release_calls(reply *r);
