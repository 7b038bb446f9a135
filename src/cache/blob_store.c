/* blob_store.c - memory is a search tree by name, with no order of worth. Renewing an entry is far more
 * common than evicting, so the entries are sorted only when the budget is passed. The lock is never held
 * while the disk is used. */
#include "cache/blob_store.h"

#include "base/buffer.h"

#include <assert.h>
#include <pthread.h>
#include <search.h>

typedef struct {
    digest id; /* first, so that an id can stand for an item in a search */
    blob *contents;
    worth value;
} item;

struct blob_store {
    size_t budget;
    disk *disk;
    pthread_mutex_t lock; /* for the rest */
    void *tree;           /* of item, for tsearch */
    size_t bytes;         /* of the blobs in the tree */
};

static int by_name(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(digest));
}

static void free_item(void *pointer)
{
    item *i = pointer;
    blob_release(i->contents);
    free(i);
}

blob_store *blob_store_open(size_t budget, disk *behind)
{
    blob_store *s = malloc(sizeof *s);
    if (s) {
        *s = (blob_store){.budget = budget, .disk = behind};
        pthread_mutex_init(&s->lock, NULL);
    }
    return s;
}

void blob_store_close(blob_store *s)
{
    if (!s)
        return;
    tdestroy(s->tree, free_item);
    pthread_mutex_destroy(&s->lock);
    free(s);
}

/* Returns with the lock held, also if the item is absent. The caller unlocks. */
static item *lock_and_find(blob_store *s, digest id)
{
    pthread_mutex_lock(&s->lock);
    item *const *node = tfind(&id, &s->tree, by_name);
    return node ? *node : NULL;
}

/* With the lock held. Accepts NULL. */
static void drop(blob_store *s, item *i)
{
    if (!i)
        return;
    tdelete(i, &s->tree, by_name);
    s->bytes -= i->contents->size;
    free_item(i);
}

typedef struct {
    worth value;
    item *item;
} candidate;

/* twalk_r comes to an inner node three times and to a leaf once, and this lists each once. */
static void list_item(const void *node, VISIT order, void *list)
{
    item *i = *(item *const *)node;
    if (order == postorder || order == leaf)
        buffer_append(list, &(candidate){i->value, i}, sizeof(candidate));
}

static int least_worth_first(const void *a, const void *b)
{
    worth left = ((const candidate *)a)->value, right = ((const candidate *)b)->value;
    return (left > right) - (left < right);
}

/* With the lock held, drops the items of least worth. It goes a 64th below the budget, so that it seldom
 * sorts. */
static void trim(blob_store *s)
{
    buffer list = {0};
    twalk_r(s->tree, list_item, &list);
    candidate *all = BUFFER_ITEMS(&list, candidate);
    int count = BUFFER_COUNT(&list, candidate);
    if (count)
        qsort(all, (size_t)count, sizeof *all, least_worth_first);
    for (int i = 0; i < count && s->bytes > s->budget - s->budget / 64; i++)
        drop(s, all[i].item);
    buffer_free(&list);
}

/* Shares the blob, if memory has it. With `renewal`, the item also gets that worth. */
static blob *from_memory(blob_store *s, digest id, const keeping *renewal)
{
    item *i = lock_and_find(s, id);
    blob *found = i ? blob_share(i->contents) : NULL;
    if (i && renewal)
        i->value = renewal->value;
    pthread_mutex_unlock(&s->lock);
    return found;
}

bool blob_store_has(blob_store *s, digest id)
{
    bool in_memory = lock_and_find(s, id) != NULL;
    pthread_mutex_unlock(&s->lock);
    return in_memory || (s->disk && disk_has(s->disk, id));
}

disk_trace blob_store_trace(blob_store *s, digest id)
{
    assert(s->disk);
    return disk_trace_of(s->disk, id);
}

blob *blob_store_get(blob_store *s, digest id, bool *from_disk)
{
    blob *found = from_memory(s, id, NULL);
    if (found || !s->disk)
        return found;
    found = disk_read(s->disk, id);
    if (found)
        *from_disk = true;
    return found;
}

void blob_store_put(blob_store *s, digest id, blob *contents, keeping how)
{
    if (how.durable && s->disk)
        disk_write(s->disk, id, contents, how.value);
    item *added = malloc(sizeof *added);
    if (!added)
        return;
    *added = (item){id, blob_share(contents), how.value};
    drop(s, lock_and_find(s, id));
    if (tsearch(added, &s->tree, by_name))
        s->bytes += contents->size;
    else
        free_item(added);
    if (s->bytes > s->budget)
        trim(s);
    pthread_mutex_unlock(&s->lock);
}

bool blob_store_renew(blob_store *s, digest id, keeping how)
{
    blob *held = from_memory(s, id, &how);
    bool on_disk = s->disk && disk_renew(s->disk, id, how.value), found = held || on_disk;
    if (held && how.durable && s->disk && !on_disk)
        disk_write(s->disk, id, held, how.value);
    blob_release(held);
    return found;
}

void blob_store_remove(blob_store *s, digest id)
{
    drop(s, lock_and_find(s, id));
    pthread_mutex_unlock(&s->lock);
    if (s->disk)
        disk_remove(s->disk, id);
}

size_t blob_store_memory_bytes(blob_store *s)
{
    pthread_mutex_lock(&s->lock);
    size_t bytes = s->bytes;
    pthread_mutex_unlock(&s->lock);
    return bytes;
}
