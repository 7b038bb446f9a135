/* client.h - what the server knows of one API key, or of everybody where there is none.
 *
 * The access rules (access.h) own the clients. Only the totals change once the server runs. Private
 * to this folder. */
#pragma once

#include "engine/scheduler.h"

/* Sums over a client's finished replies, for /status. Totals over all keys would give away each prompt's
 * length to anyone who watched them. Workers add to them while the network thread reads. Each is atomic by
 * itself, so a reader may see a reply half counted. */
typedef struct {
    atomic_llong prompt_tokens, cached_tokens, generated_tokens, drafted, accepted;
    atomic_llong prompt_microseconds, generation_microseconds;
} client_totals;

typedef struct {
    span key; /* borrowed; empty on a server without keys */
    tenant tenant;
    client_totals totals;
} client;

static inline void client_count_reply(client *c, const generation_result *r)
{
    c->totals.prompt_tokens += r->computed;
    c->totals.cached_tokens += r->cached;
    c->totals.generated_tokens += r->generated;
    c->totals.drafted += r->drafted;
    c->totals.accepted += r->accepted;
    c->totals.prompt_microseconds += (long long)(1e6 * r->prompt_seconds);
    c->totals.generation_microseconds += (long long)(1e6 * r->generation_seconds);
}
