/* random.h - a seeded generator (SplitMix64) that gives the same numbers on every machine.
 *
 * Its state is the seed to begin with, and serves one thread at a time. It is not for secrets. */
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t state;
} rng;

/* SplitMix64's finaliser: a one-to-one map in which each bit of `x` affects all of the result. */
static inline uint64_t mix_bits(uint64_t x)
{
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

static inline uint64_t rng_next(rng *r)
{
    r->state += 0x9e3779b97f4a7c15u; /* 2^64 over the golden ratio */
    return mix_bits(r->state);
}

/* In [0, 1), with the 53 bits that a double holds. */
static inline double rng_uniform(rng *r)
{
    return (double)(rng_next(r) >> 11) * 0x1p-53;
}

/* In [0, limit). The limit must be above 0. */
static inline int rng_below(rng *r, int limit)
{
    return (int)(rng_next(r) % (uint64_t)limit);
}

/* Bits from the system, for ids and for requests that give no seed. 0 if it has none to give. */
uint64_t random_entropy(void);
