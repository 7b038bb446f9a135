/* folder.c - there is no index to keep in line with other processes, so every call scans the folder. A scan
 * also removes the partial files of writers that were killed. */
#include "cache/folder.h"

#include "base/numbers.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* A partial file this old has lost its writer. */
#define ABANDONED_SECONDS 600

typedef struct {
    digest_in_hex model, name;
    struct timespec worth;
    size_t bytes;
} entry;

file_path folder_root(const char *chosen)
{
    return chosen ? path_format("%s", chosen) : path_in_user_cache("lagoon/prompts");
}

static bool starts_with_digest(const char *name)
{
    return strspn(name, "0123456789abcdef") == DIGEST_DIGITS;
}

static digest_in_hex copy_of(const char *name)
{
    digest_in_hex copy = {""};
    memcpy(copy.text, name, DIGEST_DIGITS);
    return copy;
}

/* Appends an `entry` to `entries` for each of the model's. If `entries` is NULL, it removes them instead, and
 * then the model's folder. */
static void scan_model(const char *root, const char *model, buffer *entries)
{
    file_path path = path_format("%s/%s", root, model);
    DIR *folder = opendir(path.text);
    if (!folder)
        return;
    for (const struct dirent *d; (d = readdir(folder));) {
        struct stat file;
        bool partial = span_ends_with(span_of(d->d_name), span_of(NEW_FILE_SUFFIX));
        if (!starts_with_digest(d->d_name) || (d->d_name[DIGEST_DIGITS] && !partial) ||
            fstatat(dirfd(folder), d->d_name, &file, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        if (!entries || (partial && time(NULL) - file.st_ctime > ABANDONED_SECONDS))
            unlinkat(dirfd(folder), d->d_name, 0);
        else if (!partial)
            buffer_append(entries,
                          &(entry){copy_of(model), copy_of(d->d_name), file.st_mtim, (size_t)file.st_size},
                          sizeof(entry));
    }
    if (!entries && unlinkat(dirfd(folder), FOLDER_ABOUT, 0) == 0)
        rmdir(path.text);
    closedir(folder);
}

/* Does scan_model for every model, so one model's entries are adjacent. */
static void scan(const char *root, buffer *entries)
{
    DIR *folder = opendir(root);
    if (!folder)
        return;
    for (const struct dirent *d; (d = readdir(folder));)
        if (starts_with_digest(d->d_name) && !d->d_name[DIGEST_DIGITS])
            scan_model(root, d->d_name, entries);
    closedir(folder);
}

bool folder_clear(const char *root)
{
    scan(root, NULL);
    return folder_trim(root, 0) == 0;
}

void folder_list(const char *root, buffer *models)
{
    buffer entries = {0};
    scan(root, &entries);
    const entry *all = BUFFER_ITEMS(&entries, entry);
    for (int i = 0, count = BUFFER_COUNT(&entries, entry); i < count;) {
        folder_model m = {.name = all[i].model};
        for (; i < count && strcmp(all[i].model.text, m.name.text) == 0; i++) {
            m.entries++;
            m.bytes += all[i].bytes;
            m.newest = all[i].worth.tv_sec > m.newest ? all[i].worth.tv_sec : m.newest;
        }
        buffer_append(models, &m, sizeof m);
    }
    buffer_free(&entries);
}

static int least_worth_first(const void *a, const void *b)
{
    struct timespec left = ((const entry *)a)->worth, right = ((const entry *)b)->worth;
    if (left.tv_sec != right.tv_sec)
        return left.tv_sec < right.tv_sec ? -1 : 1;
    return (left.tv_nsec > right.tv_nsec) - (left.tv_nsec < right.tv_nsec);
}

size_t folder_trim(const char *root, size_t limit)
{
    buffer entries = {0};
    scan(root, &entries);
    entry *all = BUFFER_ITEMS(&entries, entry);
    int count = BUFFER_COUNT(&entries, entry);
    size_t total = 0;
    for (int i = 0; i < count; i++)
        total += all[i].bytes;
    if (count && total > limit) {
        qsort(all, (size_t)count, sizeof *all, least_worth_first);
        for (const entry *e = all; e < all + count && total > limit; e++)
            if (unlink(path_format("%s/%s/%s", root, e->model.text, e->name.text).text) == 0)
                total -= e->bytes;
    }
    buffer_free(&entries);
    return total;
}
