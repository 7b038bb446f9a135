/* kernels.c - the instruction sets in this build, and the choice among them.
 *
 * A level overrides only some kernels of its base, so a table is filled from the portable level up. */
#include "kernels/kernels.h"

#include "base/numbers.h"
#include "kernels/portable/portable.h"

#include <string.h>

#if defined(__x86_64__)
#include "kernels/x86/x86.h"
#elif defined(__aarch64__)
#include "kernels/arm/arm.h"
#endif

typedef struct {
    const char *name;
    int base;                   /* the level whose kernels this one overrides; -1 for none */
    bool (*is_available)(void); /* given that its base is; NULL for always */
    void (*fill)(kernels *k);
} level;

/* Slowest first, since the default is the last that the CPU runs. */
static const level LEVELS[] = {
    {"portable", -1, NULL, portable_fill},
#if defined(__x86_64__)
    {"avx2", 0, x86_has_avx2, avx2_fill},
    {"avx2-vnni", 1, x86_has_avx2_vnni, avx2_vnni_fill},
    {"avx512", 1, x86_has_avx512, avx512_fill},
    {"avx512-vnni", 3, x86_has_avx512_vnni, avx512_vnni_fill},
    {"avx512-bf16", 4, x86_has_avx512_bf16, avx512_bf16_fill},
#elif defined(__aarch64__)
    {"neon", 0, NULL, neon_fill},
    {"neon-dotprod", 1, arm_has_dotprod, neon_dotprod_fill},
    {"neon-i8mm", 2, arm_has_i8mm, neon_i8mm_fill},
#endif
};

/* Whether this CPU runs the level and all that it builds on. */
static bool runs_here(int index)
{
    for (; index >= 0; index = LEVELS[index].base)
        if (LEVELS[index].is_available && !LEVELS[index].is_available())
            return false;
    return true;
}

static void fill(kernels *k, int index)
{
    if (LEVELS[index].base >= 0)
        fill(k, LEVELS[index].base);
    LEVELS[index].fill(k);
}

bool kernels_init(kernels *k, const char *name, error *err)
{
    int index = COUNT_OF(LEVELS) - 1;
    while (index >= 0 && !(name ? strcmp(name, LEVELS[index].name) == 0 : runs_here(index)))
        index--;
    if (index < 0)
        return fail(err, "this build has no kernels named '%s'", name ? name : "");
    if (!runs_here(index))
        return fail(err, "this CPU cannot run the %s kernels", LEVELS[index].name);
    *k = (kernels){.name = LEVELS[index].name};
    fill(k, index);
    return true;
}

const char *kernels_name(int index)
{
    return index < COUNT_OF(LEVELS) ? LEVELS[index].name : NULL;
}
