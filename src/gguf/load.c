/* load.c - the wanted parts are rounded out to huge pages and joined, and the pool reads each extent in
 * chunks.
 *
 * To map an extent, the threads fault it in. To copy one, anonymous huge pages are put in place of the
 * mapping, at the same addresses, and the threads read the file into them. A page here is the kernel's, and
 * not one of KV. */
#include "gguf/load.h"

#include "base/log.h"
#include "base/numbers.h"
#include "base/virtual_memory.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHUNK (8 * MIB) /* for one task */
/* The kernel cuts a longer request short on some disks. */
#define READ_AHEAD_UNIT (128 * (size_t)1024)

/* Whole pages of a shard, as offsets in it. The last can be cut short by the end of the file. */
typedef struct {
    const gguf_shard *shard;
    size_t start, end;
} extent;

typedef struct {
    extent part;
    residence how;
    progress shown;
    size_t total; /* the bytes of all wanted parts; 0 in gguf_fetch, which shows no progress */
    atomic_size_t done;
    atomic_int cause; /* the errno of a failed task, after which the rest do nothing */
} loading;

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* The part, rounded out to multiples of `unit`. */
static extent extent_around(const gguf *g, span part, size_t unit)
{
    assert(gguf_holds(g, part.data));
    const gguf_shard *shard = g->shards;
    while ((uintptr_t)part.data - (uintptr_t)shard->base >= shard->size)
        shard++;
    size_t offset = (uintptr_t)part.data - (uintptr_t)shard->base;
    return (extent){shard, offset / unit * unit, min_size(round_up(offset + part.size, unit), shard->size)};
}

/* Returns 0, or an errno. A file that has become shorter gives EIO. */
static int copy_range(const gguf_shard *shard, size_t offset, size_t end)
{
    while (offset < end) {
        ssize_t got = pread(shard->descriptor, shard->base + offset, end - offset, (off_t)offset);
        if (got > 0)
            offset += (size_t)got;
        else if (got == 0 || errno != EINTR)
            return got == 0 ? EIO : errno;
    }
    return 0;
}

static void load_chunk(void *context, int chunk, int thread)
{
    loading *l = context;
    size_t offset = l->part.start + (size_t)chunk * CHUNK, size = min_size(CHUNK, l->part.end - offset);
    int cause = 0;
    if (atomic_load(&l->cause))
        return;
    if (l->how == RESIDENCE_COPIED)
        cause = copy_range(l->part.shard, offset, offset + size);
    else if (madvise(l->part.shard->base + offset, size, MADV_POPULATE_READ) != 0 && errno == EFAULT)
        cause = EIO; /* any other refusal leaves the pages to be read when used */
    if (cause)
        atomic_store(&l->cause, cause);
    size_t done = atomic_fetch_add(&l->done, size) + size;
    if (thread == 0 && l->total)
        progress_update(&l->shown, (double)min_size(done, l->total) / (double)l->total);
}

static bool load_part(loading *l, pool *threads, error *err)
{
    const gguf_shard *shard = l->part.shard;
    size_t size = l->part.end - l->part.start;
    if (l->how == RESIDENCE_COPIED && !virtual_commit(shard->base + l->part.start, size, true))
        return fail(err, "%s: not enough memory for %.1f GiB of weights; map them with --load-mode mmap",
                    shard->path, in_gib(l->total));
    /* Where the file system has large folios, what is not yet cached then arrives in huge pages. */
    if (l->how == RESIDENCE_MAPPED && l->total)
        madvise(shard->base + l->part.start, size, MADV_HUGEPAGE);
    pool_run(threads, load_chunk, l, (int)((size + CHUNK - 1) / CHUNK));
    int cause = atomic_load(&l->cause);
    return cause == 0 || fail(err, "%s: cannot read the file: %s", shard->path, strerror(cause));
}

static int by_address(const void *a, const void *b)
{
    uintptr_t left = (uintptr_t)((const span *)a)->data, right = (uintptr_t)((const span *)b)->data;
    return (left > right) - (left < right);
}

/* Joins the sorted parts from *next on for as long as their huge pages touch, and moves *next past them. */
static extent next_extent(const gguf *g, const span **next, const span *end)
{
    const span *part = *next;
    extent joined = extent_around(g, *part, HUGE_PAGE);
    for (part++; part < end; part++) {
        extent more = extent_around(g, *part, HUGE_PAGE);
        if (more.shard != joined.shard || more.start > joined.end)
            break;
        joined.end = max_size(joined.end, more.end);
    }
    *next = part;
    return joined;
}

bool gguf_load(gguf *g, buffer *wanted, residence how, bool lock, pool *threads, error *err)
{
    if (wanted->failed || !wanted->data)
        return fail(err, "%s: not enough memory to load it", g->path);
    qsort(wanted->data, wanted->size / sizeof(span), sizeof(span), by_address);
    const span *next = (const span *)wanted->data, *end = next + wanted->size / sizeof(span);
    loading l = {.how = how, .shown = progress_start("loading weights")};
    for (const span *part = next; part < end; part++)
        l.total += part->size;
    bool ok = true;
    while (ok && next < end) {
        l.part = next_extent(g, &next, end);
        ok = how == RESIDENCE_ON_DEMAND || load_part(&l, threads, err);
        if (ok && lock && mlock(l.part.shard->base + l.part.start, l.part.end - l.part.start) != 0) {
            log_warning("cannot lock the weights in memory: %s; raise `ulimit -l`", strerror(errno));
            lock = false;
        }
    }
    progress_end(&l.shown);
    return ok;
}

bool gguf_unload(gguf *g, error *err)
{
    for (const gguf_shard *shard = g->shards; shard < g->shards + g->shard_count; shard++)
        if (mmap(shard->base, shard->size, PROT_READ, MAP_PRIVATE | MAP_FIXED, shard->descriptor, 0) ==
            MAP_FAILED)
            return fail(err, "%s: cannot map the file: %s", shard->path, strerror(errno));
    return true;
}

bool gguf_fetch(const gguf *g, span part, pool *threads, error *err)
{
    return load_part(&(loading){.part = extent_around(g, part, page_size()), .how = RESIDENCE_MAPPED},
                     threads, err);
}

void gguf_read_ahead(span part)
{
    size_t page = page_size();
    char *start = (char *)part.data - (uintptr_t)part.data % page, *end = (char *)part.data + part.size;
    /* Only its middle page is tested, since the ends can have come in with a neighbour. */
    unsigned char present = 0;
    if (mincore(start + part.size / 2 / page * page, 1, &present) == 0 && (present & 1))
        return;
    for (; start < end; start += READ_AHEAD_UNIT)
        madvise(start, min_size(READ_AHEAD_UNIT, (size_t)(end - start)), MADV_WILLNEED);
}

void gguf_release(const gguf *g, span part, bool evict)
{
    extent e = extent_around(g, part, page_size());
    madvise(e.shard->base + e.start, e.end - e.start, MADV_DONTNEED);
    if (evict)
        posix_fadvise(e.shard->descriptor, (off_t)e.start, (off_t)(e.end - e.start), POSIX_FADV_DONTNEED);
}
