/* tool_loop.h - noticing the same calls giving the same results, again and again.
 *
 * Results count as the same if they differ only in stamps (stamps.h). First the model is told, in a note
 * after the result. The notes depend only on what comes before them, so the history renders alike in every
 * later request. If it goes on, a reply that only repeats those calls is not returned, and the model is made
 * to answer in words. Any other call, to the same tool too, is left alone.
 *
 * It keeps no state. The first function runs on the request's thread, and the second on the engine's. */
#pragma once

#include "chat/constraint/rules.h"
#include "chat/conversation.h"

/* Adds the notes to the conversation, and returns whether it ends in such a loop. If that has gone on despite
 * the notes, it also puts the loop's calls in the rules' `repeated`. */
bool tool_loop_break(conversation *c, reply_rules *rules);

/* Whether this call is one of the loop's. The arguments are JSON, or cut. */
bool tool_loop_has_call(const reply_rules *rules, span name, span arguments);
