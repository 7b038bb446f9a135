/* divergence.h - why a prompt missed the cache, in the user's terms, for the log of -v.
 *
 * The cache knows only hashes of pages, so it cannot say what a prompt should have been. This owns a copy of
 * the tokens of recent conversations, finds the one that a new prompt follows furthest, and logs the part of
 * the request and the text at which they part. It compares only within a tenant. It has a lock, so any thread
 * may call these. */
#pragma once

#include "chat/request.h"

typedef struct recent_prompts recent_prompts;

/* Borrows the vocabulary. NULL if there is no memory. */
recent_prompts *recent_prompts_open(const vocabulary *v);
void recent_prompts_close(recent_prompts *p); /* accepts NULL */

/* Logs under the request's `name` how its prompt relates to the recent ones, given that the cache had
 * `cached` of its tokens. */
void recent_prompts_explain(recent_prompts *p, const char *name, const request *r, int cached);

/* Keeps the first `read` tokens of the prompt and then those of `reply`, in place of what was kept of the
 * same conversation. */
void recent_prompts_keep(recent_prompts *p, const char *name, const request *r, int read,
                         const buffer *reply);
