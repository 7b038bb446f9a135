/* tool_loop.h - noticing the same calls giving the same results, again and again.
 *
 * First the model is told, in a note after the result. The notes depend only on what comes before them, so
 * the history renders alike in every later request. If it goes on, that tool is withheld for one turn. */
#pragma once

#include "chat/constraint/rules.h"
#include "chat/conversation.h"

/* Returns whether the conversation ends in such a loop. */
bool tool_loop_break(conversation *c, reply_rules *rules);
