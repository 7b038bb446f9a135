/* disk.c - an entry's file, and the queue of entries on their way to one.
 *
 * The file is ROOT/MODEL/NAME (see folder.h), and users keep it across releases. It is little-endian:
 *
 *     offset  bytes
 *     0       8      "LAGOONPC"
 *     8       4      version, 1
 *     12      4      block_layers: 0, except in a page that migration.h describes
 *     16      16     checksum: digest_after(name, contents), as `high` and then `low`
 *     32             the contents, to the file's end
 *
 * The checksum leaves out the header, so that block_layers can be set in place. The entry's worth is the
 * file's modification time, so renewing it writes no data, and every process can rank it. The contents are a
 * page (prefix.c), a page of taps (engine/speculation/drafter.c), saved credit (wear.c) or the record of a
 * reply (chat/memory.c). */
#include "cache/disk.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/numbers.h"
#include "base/shortage.h"
#include "cache/folder.h"
#include "model/shape.h"

#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define ENTRY_MAGIC "LAGOONPC"
#define ENTRY_VERSION 1
#define LARGEST_ENTRY GIB
#define NANOSECONDS 1000000000
/* Model switchers kill a server ten seconds after they ask it to stop. */
#define CLOSING_SECONDS 3
/* After a write fails, entries are dropped for this long. */
#define RETRY_SECONDS 30
#define REMEMBERED_WRITES (1 << 18)

typedef struct {
    char magic[8];
    uint32_t version;
    uint32_t block_layers; /* as in a blob */
    digest checksum;       /* of the entry's name, and then its contents */
} entry_header;

static_assert(sizeof(entry_header) == 32 && offsetof(entry_header, checksum) == 16,
              "the header is a stored format");

/* An entry in the queue. */
typedef struct unwritten {
    struct unwritten *next;
    digest id;
    blob *contents;
    worth value;
    bool withdrawn; /* it was removed or replaced, so the writer skips it, or else deletes what it wrote */
} unwritten;

struct disk {
    file_path root, folder;
    buffer about;
    size_t budget;
    pthread_t writer;

    /* Only the writer uses these two. */
    size_t allowance;  /* the bytes that it may add before it looks at the folder again */
    double retry_time; /* it writes nothing until then; 0 if no write has failed */

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t changed;
    unwritten *first, **last; /* the queue; an entry stays in it while it is being written */
    size_t unwritten_bytes;
    double deadline; /* 0 until it closes; what is still queued after this is dropped */
    /* For DISK_LOST_IT: the high half of each written entry's name, at a place that the low half gives. Where
     * two collide, the newer stays. */
    uint64_t written[REMEMBERED_WRITES];
};

worth worth_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (worth)now.tv_sec * NANOSECONDS + now.tv_nsec;
}

static file_path path_of(const disk *d, digest id)
{
    return path_format("%s/%s", d->folder.text, digest_hex(id).text);
}

/* With the lock held. */
static uint64_t *record_of(disk *d, digest id)
{
    return &d->written[id.low % REMEMBERED_WRITES];
}

/* Sets the file's modification time to the worth. False if there is no such file. */
static bool stamp(const disk *d, digest id, worth value)
{
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {value / NANOSECONDS, value % NANOSECONDS}};
    return utimensat(AT_FDCWD, path_of(d, id).text, times, 0) == 0;
}

static bool write_file(const char *path, span first, span second, error *err)
{
    new_file f;
    return new_file_open(&f, path, 0600, err) &&
           new_file_finish(&f,
                           new_file_write(&f, first.data, first.size, err) &&
                               new_file_write(&f, second.data, second.size, err),
                           err);
}

/* It runs before each write, since someone may have cleared the cache meanwhile. */
static bool prepare_folder(const disk *d, error *err)
{
    file_path about = path_format("%s/" FOLDER_ABOUT, d->folder.text);
    return access(about.text, F_OK) == 0 ||
           (folder_create(d->folder.text, 0700, err) &&
            write_file(about.text, buffer_span(&d->about), span_of("\n"), err));
}

/* Evicts entries until a sixteenth of the budget, or else `bytes`, can be added, and returns how much can be.
 * A sixteenth is enough that it seldom scans, and little enough that other servers' writing is noticed. The
 * last 2% of a file system, up to 2 GiB, are left to others. */
static size_t evict_for_allowance(const disk *d, size_t bytes)
{
    size_t allowance = min_size(max_size(d->budget / 16, bytes), d->budget);
    size_t used = folder_trim(d->root.text, d->budget - allowance);
    struct statvfs space;
    if (statvfs(d->root.text, &space) != 0 || !space.f_blocks)
        return allowance;

    /* The same again, with the most that the file system can give the cache in place of the budget. */
    size_t reserve = min_size(space.f_blocks * space.f_frsize / 50, 2 * GIB);
    size_t room = used + space.f_bavail * space.f_frsize;
    room -= min_size(room, reserve);
    allowance = min_size(max_size(min_size(allowance, room / 16), bytes), room);
    if (used > room - allowance)
        folder_trim(d->root.text, room - allowance);
    return allowance;
}

static bool make_room(disk *d, size_t bytes, error *err)
{
    if (bytes > d->allowance)
        d->allowance = evict_for_allowance(d, bytes);
    if (bytes > d->allowance)
        return fail(err, "%s: no room for an entry of %zu KiB", d->root.text, bytes >> 10);
    d->allowance -= bytes;
    return true;
}

/* Only the first failure is logged. */
static bool write_entry(disk *d, const unwritten *u)
{
    error err;
    if (clock_seconds() < d->retry_time)
        return false;
    shortage_forget();
    span contents = {(const char *)u->contents->data, u->contents->size};
    entry_header header = {.version = ENTRY_VERSION,
                           .block_layers = (uint32_t)u->contents->block_layers,
                           .checksum = digest_text(u->id, contents)};
    memcpy(header.magic, ENTRY_MAGIC, sizeof header.magic);
    if (prepare_folder(d, &err) && make_room(d, sizeof header + contents.size, &err) &&
        write_file(path_of(d, u->id).text, (span){(const char *)&header, sizeof header}, contents, &err))
        return true;
    if (d->retry_time == 0)
        log_warning(
            "the prompt cache cannot write to disk, so prompts will be computed again after a restart: %s",
            err.message);
    d->retry_time = clock_seconds() + RETRY_SECONDS;
    d->allowance = 0;
    return false;
}

/* The writer's thread. It writes without the lock, and meanwhile the entry can be withdrawn or renewed. So it
 * looks at both only afterwards. */
static void *write_all(void *argument)
{
    disk *d = argument;
    pthread_mutex_lock(&d->lock);
    while (d->first || d->deadline == 0) {
        unwritten *u = d->first;
        if (!u) {
            pthread_cond_wait(&d->changed, &d->lock);
            continue;
        }
        if (!u->withdrawn && (d->deadline == 0 || clock_seconds() < d->deadline)) {
            pthread_mutex_unlock(&d->lock);
            bool is_written = write_entry(d, u);
            pthread_mutex_lock(&d->lock);
            if (is_written && !u->withdrawn)
                *record_of(d, u->id) = u->id.high;
            if (u->withdrawn)
                unlink(path_of(d, u->id).text);
            else
                stamp(d, u->id, u->value);
        }
        d->first = u->next;
        if (!d->first)
            d->last = &d->first;
        assert(d->unwritten_bytes >= u->contents->size);
        d->unwritten_bytes -= u->contents->size;
        blob_release(u->contents);
        free(u);
        pthread_cond_broadcast(&d->changed);
    }
    pthread_mutex_unlock(&d->lock);
    return NULL;
}

static void release(disk *d)
{
    pthread_cond_destroy(&d->changed);
    pthread_mutex_destroy(&d->lock);
    buffer_free(&d->about);
    free(d);
}

disk *disk_open(const char *root, digest model, span about, size_t budget, error *err)
{
    disk *d = calloc(1, sizeof *d);
    if (!d) {
        error_set(err, "not enough memory");
        return NULL;
    }
    d->root = path_format("%s", root);
    d->folder = path_format("%s/%s", root, digest_hex(model).text);
    d->budget = budget;
    d->last = &d->first;
    buffer_add(&d->about, about);
    pthread_mutex_init(&d->lock, NULL);
    pthread_cond_init(&d->changed, NULL);
    if ((root[0] || fail(err, "neither XDG_CACHE_HOME nor HOME is set")) && folder_create(root, 0700, err) &&
        (pthread_create(&d->writer, NULL, write_all, d) == 0 || fail(err, "cannot start a thread")))
        return d;
    release(d);
    return NULL;
}

void disk_close(disk *d)
{
    if (!d)
        return;
    pthread_mutex_lock(&d->lock);
    d->deadline = clock_seconds() + CLOSING_SECONDS;
    pthread_cond_broadcast(&d->changed);
    pthread_mutex_unlock(&d->lock);
    pthread_join(d->writer, NULL);
    release(d);
}

/* Finds the entry in the queue. It returns with the lock held, also if there is none, and the caller
 * unlocks. */
static unwritten *lock_and_find(disk *d, digest id)
{
    pthread_mutex_lock(&d->lock);
    unwritten *u = d->first;
    while (u && (u->withdrawn || !digest_equal(u->id, id)))
        u = u->next;
    return u;
}

bool disk_has(disk *d, digest id)
{
    bool waits = lock_and_find(d, id) != NULL;
    pthread_mutex_unlock(&d->lock);
    return waits || access(path_of(d, id).text, R_OK) == 0;
}

disk_trace disk_trace_of(disk *d, digest id)
{
    if (disk_has(d, id))
        return DISK_HAS_IT;
    pthread_mutex_lock(&d->lock);
    bool was_written = *record_of(d, id) == id.high;
    pthread_mutex_unlock(&d->lock);
    /* Without its `about`, the folder was cleared and not trimmed, so nothing counts as evicted. */
    if (was_written && access(path_format("%s/" FOLDER_ABOUT, d->folder.text).text, F_OK) != 0) {
        pthread_mutex_lock(&d->lock);
        memset(d->written, 0, sizeof d->written);
        pthread_mutex_unlock(&d->lock);
        was_written = false;
    }
    return was_written ? DISK_LOST_IT : DISK_NEVER_HAD_IT;
}

/* NULL without *damaged means that there was no memory. */
static blob *read_entry(FILE *file, digest id, bool *damaged)
{
    entry_header header;
    struct stat about;
    *damaged = fstat(fileno(file), &about) != 0 || (size_t)about.st_size > LARGEST_ENTRY ||
               fread(&header, sizeof header, 1, file) != 1 ||
               memcmp(header.magic, ENTRY_MAGIC, sizeof header.magic) != 0 ||
               header.version != ENTRY_VERSION || header.block_layers > SHAPE_MAX_LAYERS;
    blob *b = *damaged ? NULL : blob_new((size_t)about.st_size - sizeof header);
    if (!b)
        return NULL;
    b->block_layers = (int)header.block_layers;
    if (fread(b->data, 1, b->size, file) == b->size &&
        digest_equal(digest_after(id, b->data, b->size), header.checksum))
        return b;
    *damaged = true;
    blob_release(b);
    return NULL;
}

blob *disk_read(disk *d, digest id)
{
    const unwritten *u = lock_and_find(d, id);
    blob *found = u ? blob_share(u->contents) : NULL;
    pthread_mutex_unlock(&d->lock);
    file_path path = path_of(d, id);
    FILE *file = found ? NULL : fopen(path.text, "rbe");
    if (!file)
        return found;
    bool damaged;
    found = read_entry(file, id, &damaged);
    fclose(file);
    if (damaged) {
        log_warning("%s is damaged, and is removed from the prompt cache", path.text);
        disk_remove(d, id);
    }
    return found;
}

void disk_write(disk *d, digest id, blob *contents, worth value)
{
    unwritten *u = malloc(sizeof *u);
    unwritten *older = lock_and_find(d, id);
    if (older)
        older->withdrawn = true;
    while (d->unwritten_bytes > DISK_QUEUE_BYTES)
        pthread_cond_wait(&d->changed, &d->lock);
    if (u) {
        *u = (unwritten){.id = id, .contents = blob_share(contents), .value = value};
        *d->last = u;
        d->last = &u->next;
        d->unwritten_bytes += contents->size;
        pthread_cond_broadcast(&d->changed);
    }
    pthread_mutex_unlock(&d->lock);
}

bool disk_renew(disk *d, digest id, worth value)
{
    unwritten *u = lock_and_find(d, id);
    if (u)
        u->value = value;
    pthread_mutex_unlock(&d->lock);
    return u || stamp(d, id, value);
}

void disk_remove(disk *d, digest id)
{
    unwritten *u = lock_and_find(d, id);
    if (u)
        u->withdrawn = true;
    if (*record_of(d, id) == id.high)
        *record_of(d, id) = 0;
    pthread_mutex_unlock(&d->lock);
    unlink(path_of(d, id).text);
}

size_t disk_unwritten_bytes(disk *d)
{
    pthread_mutex_lock(&d->lock);
    size_t bytes = d->unwritten_bytes;
    pthread_mutex_unlock(&d->lock);
    return bytes;
}

/* Writes block_layers into the header, and puts back the modification time, which is the entry's worth. An
 * entry is marked before it is moved, and marking it twice does no harm, so a crash loses nothing. */
static bool mark_entry(int folder, const char *name, uint32_t block_layers)
{
    struct stat before;
    int file = openat(folder, name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    bool ok = file >= 0 && fstat(file, &before) == 0 && (size_t)before.st_size >= sizeof(entry_header) &&
              pwrite(file, &block_layers, sizeof block_layers, offsetof(entry_header, block_layers)) ==
                  sizeof block_layers &&
              futimens(file, (struct timespec[]){before.st_atim, before.st_mtim}) == 0;
    if (file >= 0)
        close(file);
    return ok;
}

void disk_adopt(const char *root, digest earlier, digest model, int block_layers)
{
    file_path from = path_format("%s/%s", root, digest_hex(earlier).text);
    file_path to = path_format("%s/%s", root, digest_hex(model).text);
    DIR *folder = opendir(from.text);
    if (!folder)
        return;
    folder_create(to.text, 0700, &(error){0});
    for (const struct dirent *d; (d = readdir(folder));)
        if (strcmp(d->d_name, FOLDER_ABOUT) == 0 ||
            (strlen(d->d_name) == DIGEST_DIGITS &&
             mark_entry(dirfd(folder), d->d_name, (uint32_t)block_layers)))
            renameat(dirfd(folder), d->d_name, AT_FDCWD, path_format("%s/%s", to.text, d->d_name).text);
    closedir(folder);
    rmdir(from.text);
}
