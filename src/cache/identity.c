/* identity.c - what goes into the two digests.
 *
 * Users' stored prompts and slots are found by them. So each value here, its type and the order in which it
 * is digested are a stored format: any change orphans them all. */
#include "cache/identity.h"

#include "base/numbers.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#define SAMPLE_BYTES 4096

/* Digests the middle of each tensor, and then the header, which is all before the first tensor. The samples
 * are read, since touching the mapping would bring in far more. */
static bool add_shard(identity *id, const gguf_shard *shard, error *err)
{
    size_t header = shard->size;
    for (const gguf_tensor *t = shard->tensors; t < shard->tensors + shard->tensor_count; t++) {
        uint8_t sample[SAMPLE_BYTES];
        size_t size = min_size(t->bytes, sizeof sample), start = (size_t)(t->data - shard->base);
        if (pread(shard->descriptor, sample, size, (off_t)(start + (t->bytes - size) / 2)) != (ssize_t)size)
            return fail(err, "%s: cannot read tensor %.*s", shard->path, SPAN_ARGS(t->name));
        id->contents = digest_after(id->contents, sample, size);
        header = min_size(header, start);
    }
    id->contents = digest_after(id->contents, shard->base, header);
    struct stat file;
    if (fstat(shard->descriptor, &file) != 0)
        return fail(err, "%s: %s", shard->path, strerror(errno));
    int64_t facts[] = {file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec, file.st_ctim.tv_sec,
                       file.st_ctim.tv_nsec};
    id->file = digest_after(id->file, facts, sizeof facts);
    return true;
}

static bool work_out(identity *out, const model *m, const plan *p, int block_layers, error *err)
{
    const rope_settings *r = &m->shape.global_rope;
    const tensor_type *types = p->capacity.kv_types;
    /* The last is how many layers have their pages in the CPU's layout. */
    double settings[] = {r->factor,      r->original_context,
                         types[KV_KEYS], types[KV_VALUES],
                         KV_PAGE,        m->shape.layer_count - block_layers};
    *out =
        (identity){.contents = digest_after((digest){0}, settings, sizeof settings), .model = m, .plan = p};
    if (m->is_quantized_at_load)
        out->contents = digest_number(out->contents, TYPE_Q8_0);
    for (int i = 0; i < m->file->shard_count; i++)
        if (!add_shard(out, &m->file->shards[i], err))
            return false;
    out->file = digest_after(out->file, &out->contents, sizeof out->contents);
    return true;
}

bool identity_of(identity *out, const model *m, const plan *p, error *err)
{
    return work_out(out, m, p, 0, err);
}

bool identity_with_block_layers(identity *out, const identity *ours, int block_layers)
{
    return work_out(out, ours->model, ours->plan, block_layers, &(error){0});
}
