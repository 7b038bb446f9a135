#include "base/output.h"

#include "base/files.h"
#include "base/span.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_INPUTS 256
#define MODEL_MAGIC "GGUF"

/* Paths rather than inodes, whose numbers are given out again. */
static const char *inputs[MAX_INPUTS];
static int input_count;

bool output_protect(const char *path, error *err)
{
    if (input_count == MAX_INPUTS)
        return fail(err, "more than %d files are named", MAX_INPUTS);
    inputs[input_count++] = path;
    return true;
}

/* For a regular file that exists. */
static bool may_change(const char *path, error *err)
{
    for (int i = 0; i < input_count; i++)
        if (files_are_same(path, inputs[i]))
            return fail(err, "%s: the output would overwrite an input", path);
    char magic[sizeof MODEL_MAGIC] = "";
    int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    bool ok =
        (descriptor >= 0 && read(descriptor, magic, strlen(MODEL_MAGIC)) >= 0 && access(path, W_OK) == 0) ||
        errno == ENOENT || fail(err, "%s: %s", path, strerror(errno));
    if (descriptor >= 0)
        close(descriptor);
    return strcmp(magic, MODEL_MAGIC) == 0
               ? fail(err, "%s: the output would overwrite a model; remove it first, or choose another name",
                      path)
               : ok;
}

static const char *kind_of(mode_t mode)
{
    return S_ISLNK(mode)    ? "a symbolic link"
           : S_ISDIR(mode)  ? "a folder"
           : S_ISFIFO(mode) ? "a pipe"
           : S_ISSOCK(mode) ? "a socket"
                            : "a device";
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
