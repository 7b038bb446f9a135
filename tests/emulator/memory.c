/* The memory that a card may touch. Each allocation lies between unmapped pages, flush with the later one. */
#include "base/numbers.h"
#include "card.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MOST_REGIONS 4096
#define SECTOR 32
#define REMEMBERED_SECTORS (1 << 16)

static region regions[MOST_REGIONS];
static int region_count;

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static size_t pages_bytes(size_t bytes)
{
    return round_up(bytes, page_size());
}

static uint8_t *first_page(const region *r)
{
    return r->start - (uintptr_t)r->start % page_size();
}

void *fenced_allocate(size_t bytes, bool hollow)
{
    size_t inner = pages_bytes(bytes);
    uint8_t *fence =
        mmap(NULL, inner + 2 * page_size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (fence == MAP_FAILED || mprotect(fence + page_size(), inner, PROT_READ | PROT_WRITE) != 0)
        caught("has no memory for the emulator");
    madvise(fence + page_size(), inner, MADV_HUGEPAGE);
    if (!hollow)
        memset(fence + page_size(), 0xff, inner);
    return fence + page_size() + inner - round_up(bytes, 16);
}

void region_add(region r)
{
    if (region_count == MOST_REGIONS)
        caught("leaks allocations");
    regions[region_count++] = r;
    if (r.kind == ON_CARD)
        mprotect(first_page(&r), pages_bytes(r.bytes), PROT_NONE);
}

void region_remove(const region *r)
{
    if (r->kind != REGISTERED)
        munmap(first_page(r) - page_size(), pages_bytes(r->bytes) + 2 * page_size());
    regions[r - regions] = regions[--region_count];
}

const region *region_of(const void *address, size_t bytes)
{
    for (const region *r = regions; r < regions + region_count; r++) {
        size_t offset = (uintptr_t)address - (uintptr_t)r->start;
        if (offset <= r->bytes && bytes <= r->bytes - offset)
            return r;
    }
    return NULL;
}

bool regions_overlap(const void *address, size_t bytes)
{
    for (const region *r = regions; r < regions + region_count; r++)
        if ((uintptr_t)address < (uintptr_t)r->start + r->bytes &&
            (uintptr_t)r->start < (uintptr_t)address + bytes)
            return true;
    return false;
}

void memory_expose(int card, bool is_exposed)
{
    for (const region *r = regions; r < regions + region_count; r++)
        if (r->kind == ON_CARD && r->card == card)
            mprotect(first_page(r), pages_bytes(r->bytes), is_exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
}

bool counts_reads;
uint64_t bytes_read;
static uint64_t block_number;

void count_new_block(void)
{
    block_number++;
}

void count_read(const void *address)
{
    static uint64_t seen[REMEMBERED_SECTORS];
    uint64_t sector = (uintptr_t)address / SECTOR, tag = sector ^ block_number << 43;
    bytes_read += seen[sector % REMEMBERED_SECTORS] == tag ? 0 : SECTOR;
    seen[sector % REMEMBERED_SECTORS] = tag;
}
