#include "base/output.h"

#include "base/files.h"
#include "base/span.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_INPUTS 256
#define MODEL_MAGIC "GGUF"

/* These are paths rather than inode numbers, since a removed input's number can pass to a new file. */
static const char *inputs[MAX_INPUTS];
static int input_count;

bool output_protect(const char *path, error *err)
{
    if (input_count == MAX_INPUTS)
        return fail(err, "more than %d files are named", MAX_INPUTS);
    inputs[input_count++] = path;
    return true;
}

/* Whether a regular file that exists is neither an input, nor a model, nor read-only. */
static bool may_change(const char *path, error *err)
{
    for (int i = 0; i < input_count; i++)
        if (files_are_same(path, inputs[i]))
            return fail(err, "%s: the output would overwrite an input", path);
    char magic[sizeof MODEL_MAGIC] = "";
    int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    bool usable =
        descriptor >= 0 && read(descriptor, magic, strlen(MODEL_MAGIC)) >= 0 && access(path, W_OK) == 0;
    int cause = errno;
    if (descriptor >= 0)
        close(descriptor);
    if (strcmp(magic, MODEL_MAGIC) == 0)
        return fail(err, "%s: the output would overwrite a model; remove it first, or choose another name",
                    path);
    /* A file that has gone meanwhile is no obstacle. */
    return usable || cause == ENOENT || fail(err, "%s: %s", path, strerror(cause));
}

static const char *kind_of(mode_t mode)
{
    switch (mode & S_IFMT) {
    case S_IFLNK: return "a symbolic link";
    case S_IFDIR: return "a folder";
    case S_IFIFO: return "a pipe";
    case S_IFSOCK: return "a socket";
    default: return "a device";
    }
}

bool output_may_replace(const char *path, error *err)
{
    struct stat there;
    if (lstat(path, &there) != 0)
        return (errno == ENOENT && path[0]) || fail(err, "%s: %s", path, strerror(errno));
    if (!S_ISREG(there.st_mode))
        return fail(err, "%s: the output would replace %s; name a regular file", path,
                    kind_of(there.st_mode));
    return may_change(path, err);
}

bool output_may_append(const char *path, error *err)
{
    struct stat there;
    if (stat(path, &there) != 0)
        return true; /* opening it says what is wrong, if anything */
    if (S_ISBLK(there.st_mode))
        return fail(err, "%s: the output would overwrite a disk", path);
    return !S_ISREG(there.st_mode) || may_change(path, err);
}

bool output_check(const char *path, error *err)
{
    new_file trial;
    if (!new_file_open(&trial, path, 0666, err))
        return false;
    new_file_finish(&trial, false, err);
    return true;
}
