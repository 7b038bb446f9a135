#include "base/virtual_memory.h"

#include "base/numbers.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

static size_t whole_huge_pages(size_t size)
{
    return round_up(max_size(size, 1), HUGE_PAGE);
}

void *virtual_reserve(size_t size)
{
    size = whole_huge_pages(size);
    /* mmap aligns only to a small page, so take one huge page too many and give back both ends. */
    char *raw = mmap(NULL, size + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (raw == MAP_FAILED)
        return NULL;
    size_t lead = round_up((uintptr_t)raw, HUGE_PAGE) - (uintptr_t)raw;
    if (lead)
        munmap(raw, lead);
    munmap(raw + lead + size, HUGE_PAGE - lead);
    return raw + lead;
}

bool virtual_commit(void *base, size_t size, bool huge)
{
    size = whole_huge_pages(size);
    if (mmap(base, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
        MAP_FAILED)
        return false;
    if (huge)
        madvise(base, size, MADV_HUGEPAGE); /* a refusal costs only speed */
    return true;
}

void *virtual_allocate(size_t size, bool huge)
{
    void *base = virtual_reserve(size);
    if (!base || virtual_commit(base, size, huge))
        return base;
    int cause = errno;
    virtual_free(base, size);
    errno = cause;
    return NULL;
}

void virtual_populate(void *start, size_t size)
{
    size_t lead = (uintptr_t)start % (size_t)sysconf(_SC_PAGESIZE);
    madvise((char *)start - lead, lead + size, MADV_POPULATE_WRITE); /* a refusal costs only speed */
}

void virtual_free(void *base, size_t size)
{
    if (base)
        munmap(base, whole_huge_pages(size));
}
