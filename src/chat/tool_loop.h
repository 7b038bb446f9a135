/* tool_loop.h - noticing the same calls giving the same results, again and again.
 *
 * Results count as the same if they differ only in stamps (stamps.h). First the model is told, in a note
 * after the result. The notes depend only on what comes before them, so the history renders alike in every
 * later request. If it goes on, a reply that only repeats those calls is not returned, and the model is made
 * to answer in words. Any other call, to the same tool too, is left alone. */
#pragma once

#include "chat/constraint/rules.h"
#include "chat/conversation.h"

/* Returns whether the conversation ends in such a loop. Fills in the rules' `repeated`, once it is time. */
bool tool_loop_break(conversation *c, reply_rules *rules);

/* Whether this call is one of the loop's. The arguments are JSON, or cut. */
bool tool_loop_has_call(const reply_rules *rules, span name, span arguments);
