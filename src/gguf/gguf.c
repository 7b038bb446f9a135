/* gguf.c - mapping the shards, and one index of all their tensors. header.c parses each shard.
 *
 * A split set is NAME-00001-of-0000N.gguf and so on. The shard that was named is opened first, only to learn
 * N from its header. Then all are opened in order, and each must agree about its place. */
#include "gguf/gguf.h"

#include "base/files.h"
#include "base/virtual_memory.h"
#include "gguf/header.h"
#include "gguf/watch.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define SPLIT_SUFFIX "-00001-of-00001.gguf" /* only its length is used */
#define MAX_SHARDS 999

static bool shard_map(gguf_shard *shard, error *err)
{
    struct stat status;
    shard->descriptor = open(shard->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not hang us */
    if (shard->descriptor < 0 || fstat(shard->descriptor, &status) != 0)
        return fail(err, "%s: %s", shard->path, strerror(errno));
    if (!S_ISREG(status.st_mode))
        return fail(err, "%s: is %s; name the .gguf file itself", shard->path,
                    S_ISDIR(status.st_mode) ? "a directory" : "not a regular file");
    if (status.st_size == 0)
        return fail(err, "%s: the file is empty", shard->path);
    shard->size = (size_t)status.st_size;
    /* Inside a reservation, so that gguf_load can put huge pages at the same addresses. */
    shard->base = virtual_reserve(shard->size);
    if (!shard->base || mmap(shard->base, shard->size, PROT_READ, MAP_PRIVATE | MAP_FIXED, shard->descriptor,
                             0) == MAP_FAILED)
        return fail(err, "%s: cannot map the file: %s", shard->path,
                    errno == ENOMEM ? "not enough memory or address space" : strerror(errno));
    shard->watch = watch_open(shard->descriptor, shard->base, shard->size);
    return shard->watch || fail(err, "%s: not enough memory to open it", shard->path);
}

/* Takes ownership of `path`, which is NULL if its allocation failed. */
static bool shard_open(gguf_shard *shard, char *path, error *err)
{
    *shard = (gguf_shard){.path = path, .descriptor = -1};
    if (!path)
        return fail(err, "not enough memory to open the model");
    return shard_map(shard, err) && header_parse(shard, err);
}

static void shard_close(gguf_shard *shard)
{
    watch_close(shard->watch);
    virtual_free(shard->base, shard->size);
    if (shard->descriptor >= 0)
        close(shard->descriptor);
    free(shard->values);
    free(shard->tensors);
    free(shard->path);
}

/* NaN if the key is there but holds no number. */
static double shard_number(const gguf_shard *shard, const char *key, double absent)
{
    const gguf_value *v = header_find(shard, key);
    double number = absent;
    return !v || gguf_number(v, 0, &number) ? number : NAN;
}

/* Whether `path` ends with the suffix of shard `index`, from 0, out of `count`. *stem is its length without
 * that. */
static bool split_stem(const char *path, int index, int count, int *stem)
{
    char suffix[40];
    snprintf(suffix, sizeof suffix, "-%05d-of-%05d.gguf", index + 1, count);
    *stem = (int)strlen(path) - (int)strlen(SPLIT_SUFFIX);
    return *stem >= 0 && strcmp(path + *stem, suffix) == 0;
}

static bool open_split(gguf *g, const char *path, int index, int count, error *err)
{
    int stem;
    if (!split_stem(path, index, count, &stem))
        return fail(err, "%s: this is part %d of %d, so its name must end in -%05d-of-%05d.gguf", path,
                    index + 1, count, index + 1, count);
    size_t tensors = 0;
    for (int i = 0; i < count; i++) {
        char *name = NULL;
        if (asprintf(&name, "%.*s-%05d-of-%05d.gguf", stem, path, i + 1, count) < 0)
            name = NULL;
        gguf_shard *shard = &g->shards[g->shard_count++];
        if (!shard_open(shard, name, err))
            return fail(err, "%s (part %d of %d)", err->message, i + 1, count);
        if (shard_number(shard, "split.no", 0) != i || shard_number(shard, "split.count", 1) != count)
            return fail(err, "%s: its header does not say that it is part %d of %d", name, i + 1, count);
        tensors += shard->tensor_count;
    }
    double stated = shard_number(&g->shards[0], "split.tensors.count", (double)tensors);
    return stated == (double)tensors ||
           fail(err, "%s: the parts hold %zu tensors instead of %.0f; are they from the same download?", path,
                tensors, stated);
}

static bool open_shards(gguf *g, const char *path, error *err)
{
    g->shard_count = 1;
    if (!shard_open(&g->shards[0], strdup(path), err))
        return false;
    double count = shard_number(&g->shards[0], "split.count", 1);
    double index = shard_number(&g->shards[0], "split.no", 0);
    if (count == 0 || count == 1) /* merging a split set leaves a count of 0 */
        return true;
    if (!(count >= 2 && count <= MAX_SHARDS && index >= 0 && index < count))
        return fail(err, "%s: corrupt header: split.no or split.count is out of range", path);
    shard_close(&g->shards[--g->shard_count]);
    return open_split(g, path, (int)index, (int)count, err);
}

/* By length first: any order serves the search, and this one is cheap. */
static int by_name(const void *a, const void *b)
{
    span left = ((const gguf_tensor *)a)->name, right = ((const gguf_tensor *)b)->name;
    if (left.size != right.size)
        return left.size < right.size ? -1 : 1;
    return memcmp(left.data, right.data, left.size);
}

static bool index_tensors(gguf *g, error *err)
{
    size_t total = 0;
    g->path = g->shards[0].path;
    for (int i = 0; i < g->shard_count; i++)
        total += g->shards[i].tensor_count;
    g->tensors = calloc(total + 1, sizeof *g->tensors);
    if (!g->tensors)
        return fail(err, "%s: not enough memory for the header", g->path);
    for (int i = 0; i < g->shard_count; i++)
        for (size_t j = 0; j < g->shards[i].tensor_count; j++) {
            g->tensors[g->tensor_count++] = g->shards[i].tensors[j];
            g->tensor_bytes += g->shards[i].tensors[j].bytes;
        }
    qsort(g->tensors, total, sizeof *g->tensors, by_name);
    for (size_t i = 1; i < total; i++)
        if (by_name(&g->tensors[i - 1], &g->tensors[i]) == 0)
            return fail(err, "%s: tensor %.*s appears twice", g->tensors[i].path,
                        SPAN_ARGS(g->tensors[i].name));
    return true;
}

gguf *gguf_open(const char *path, error *err)
{
    gguf *g = calloc(1, sizeof *g);
    if (g)
        g->shards = calloc(MAX_SHARDS, sizeof *g->shards);
    if (!g || !g->shards)
        error_set(err, "%s: not enough memory to open it", path);
    else if (open_shards(g, path, err) && index_tensors(g, err))
        return g;
    gguf_close(g);
    return NULL;
}

void gguf_close(gguf *g)
{
    if (!g)
        return;
    for (int i = 0; i < g->shard_count; i++)
        shard_close(&g->shards[i]);
    free(g->shards);
    free(g->tensors);
    free(g);
}

const gguf_value *gguf_find(const gguf *g, const char *key)
{
    return header_find(&g->shards[0], key);
}

static const gguf_tensor *find_tensor(const gguf *g, span name)
{
    gguf_tensor wanted = {.name = name};
    return bsearch(&wanted, g->tensors, g->tensor_count, sizeof wanted, by_name);
}

const gguf_tensor *gguf_find_tensor(const gguf *g, const char *name)
{
    return find_tensor(g, span_of(name));
}

span gguf_string(const gguf *g, const char *key)
{
    const gguf_value *v = gguf_find(g, key);
    if (!v || v->kind != GGUF_STRING || v->is_array)
        return span_of("");
    const uint8_t *cursor = v->data;
    return gguf_next_string(&cursor);
}

bool gguf_holds(const gguf *g, const void *address)
{
    for (int i = 0; i < g->shard_count; i++)
        if ((uintptr_t)address - (uintptr_t)g->shards[i].base < g->shards[i].size)
            return true;
    return false;
}

bool gguf_check_unchanged(const gguf *g, error *err)
{
    for (int i = 0; i < g->shard_count; i++)
        if (watch_saw_change(g->shards[i].watch))
            return fail(
                err,
                "%s: the file was changed, cut short or lost while it was in use; start again once it "
                "is whole",
                g->shards[i].path);
    return true;
}

bool gguf_is_at(const gguf *g, const char *path)
{
    for (int i = 0; i < g->shard_count; i++)
        if (files_are_same(path, g->shards[i].path))
            return true;
    return false;
}

size_t gguf_tensor_index(const gguf *g, span name)
{
    const gguf_tensor *found = find_tensor(g, name);
    assert(found);
    return (size_t)(found - g->tensors);
}
