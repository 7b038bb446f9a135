#include "gguf/load.h"

#include "base/log.h"
#include "base/numbers.h"
#include "base/pages.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHUNK (32 * MIB)

typedef struct {
    gguf_shard *shard;
    residence how;
    progress shown;
    size_t total;
    atomic_size_t done;
    atomic_int cause; /* an errno */
} loading;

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
    size_t offset = (size_t)chunk * CHUNK, size = min_size(CHUNK, l->shard->size - offset);
    int cause = 0;
    if (atomic_load(&l->cause))
        return;
    if (l->how == RESIDENCE_COPIED)
        cause = copy_range(l->shard, offset, offset + size);
    else if (madvise(l->shard->base + offset, size, MADV_POPULATE_READ) != 0 && errno == EFAULT)
        cause = EIO; /* any other refusal leaves the pages to be read when used */
    if (cause)
        atomic_store(&l->cause, cause);
    size_t done = atomic_fetch_add(&l->done, size) + size;
    if (thread == 0)
        progress_update(&l->shown, (double)done / (double)l->total);
}

static bool load_shard(loading *l, pool *threads, error *err)
{
    gguf_shard *shard = l->shard;
    if (l->how == RESIDENCE_COPIED && !pages_commit(shard->base, shard->size, true))
        return fail(err, "%s: not enough memory for %.1f GiB of weights; map them with --load-mode mmap",
                    shard->path, in_gib(shard->size));
    /* Where the file system has large folios, what is not yet cached then arrives in huge pages. */
    if (l->how == RESIDENCE_MAPPED)
        madvise(shard->base, shard->size, MADV_HUGEPAGE);
    pool_run(threads, load_chunk, l, (int)((shard->size + CHUNK - 1) / CHUNK));
    int cause = atomic_load(&l->cause);
    return cause == 0 || fail(err, "%s: cannot read the file: %s", shard->path, strerror(cause));
}

bool gguf_load(gguf *g, residence how, bool lock, pool *threads, error *err)
{
    loading l = {.how = how, .shown = progress_start("loading weights")};
    for (int i = 0; i < g->shard_count; i++)
        l.total += g->shards[i].size;
    bool ok = true;
    for (int i = 0; ok && how != RESIDENCE_ON_DEMAND && i < g->shard_count; i++) {
        l.shard = &g->shards[i];
        ok = load_shard(&l, threads, err);
    }
    progress_end(&l.shown);
    for (int i = 0; ok && lock && i < g->shard_count; i++)
        if (mlock(g->shards[i].base, g->shards[i].size) != 0) {
            log_warning("cannot lock the weights in memory: %s; raise `ulimit -l`", strerror(errno));
            break;
        }
    return ok;
}
