/* lookup.h - drafting by copying: what followed the last few tokens when they came before.
 *
 * It keeps no state but the caller's `source`. */
#pragma once

#include "engine/speculation/proposal.h"

/* Proposes `most` tokens to follow `tokens`, [length], or none if nothing matches. *source is where the last
 * proposal began to copy from, advanced by the tokens since, or 0. It saves a search while a copy goes on,
 * and is set to where this proposal begins. */
proposal lookup_propose(const int *tokens, int length, int most, int *source);
