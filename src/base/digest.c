#include "base/digest.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

digest digest_after(digest before, const void *data, size_t size)
{
    XXH128_hash_t own = XXH3_128bits(data, size);
    uint64_t both[] = {before.high, before.low, own.high64, own.low64};
    XXH128_hash_t joined = XXH3_128bits(both, sizeof both);
    return (digest){joined.high64, joined.low64};
}

digest_in_hex digest_hex(digest d)
{
    digest_in_hex hex;
    snprintf(hex.text, sizeof hex.text, "%016" PRIx64 "%016" PRIx64, d.high, d.low);
    return hex;
}
