/* lookup.h - drafting by copying: what followed the last few tokens when they came before. */
#pragma once

#include "engine/speculation/proposal.h"

/* `source` is where the last proposal began to copy from, advanced by the tokens since, or 0. It saves a
 * search while a copy goes on. */
proposal lookup_propose(const int *tokens, int length, int most, int *source);
