/* numbers.h - small arithmetic that every folder needs. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

static inline int min_int(int a, int b)
{
    return a < b ? a : b;
}

static inline int max_int(int a, int b)
{
    return a > b ? a : b;
}

static inline size_t min_size(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t max_size(size_t a, size_t b)
{
    return a > b ? a : b;
}

/* The quotient, rounded up. `value` is not negative. */
static inline int divide_up(int value, int unit)
{
    return (value + unit - 1) / unit;
}

/* To a multiple of `unit`. */
static inline size_t round_up(size_t value, size_t unit)
{
    return (value + unit - 1) / unit * unit;
}

static inline double in_gib(size_t bytes)
{
    return (double)bytes / (double)GIB;
}
