/* tenant.h - whose a prompt is. Each API key is a tenant, and nothing that one leaves is found by another.
 *
 * Whatever outlives a request is named or marked with its tenant's id: cached pages, idle slots, records of
 * replies and saved slots. The zeroed tenant is whoever needs no key, as in `lagoon run`. */
#pragma once

#include "base/digest.h"

typedef struct {
    digest id; /* a one-way hash of the key, so it may be written to disk */
    /* It has its server's only key. It may then also read the pages and saved slots that belong to no key,
     * since there is nobody to keep them from. */
    bool is_alone;
} tenant;

#define KEYLESS_TENANT ((tenant){{0}})

static inline bool same_tenant(tenant a, tenant b)
{
    return digest_equal(a.id, b.id);
}
