#include "base/random.h"

#include <sys/random.h>

uint64_t random_entropy(void)
{
    uint64_t bits = 0;
    return getentropy(&bits, sizeof bits) == 0 ? bits : 0;
}
