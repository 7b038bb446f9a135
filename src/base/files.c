/* files.c - a new file appears by rename, which is atomic within a folder. Its writer holds an flock on it
 * meanwhile, which the system drops when a program dies; that is how an abandoned one is recognised. */
#include "base/files.h"

#include "base/output.h"
#include "base/random.h"
#include "base/shortage.h"
#include "base/span.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* The pattern, for fnmatch, of what new_file_open adds to a name. */
#define HEX_PAIR "[0-9a-f][0-9a-f]"
#define TEMPORARY_ENDING "." HEX_PAIR HEX_PAIR HEX_PAIR HEX_PAIR NEW_FILE_SUFFIX

file_path path_format(const char *format, ...)
{
    file_path made;
    va_list args;
    va_start(args, format);
    if (vsnprintf(made.text, sizeof made.text, format, args) >= (int)sizeof made.text)
        made.text[0] = 0;
    va_end(args);
    return made;
}

file_path path_in_user_cache(const char *name)
{
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache && cache[0] == '/') /* the XDG specification says to ignore a relative one */
        return path_format("%s/%s", cache, name);
    return home && home[0] ? path_format("%s/.cache/%s", home, name) : (file_path){""};
}

bool files_are_same(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino && S_ISREG(first.st_mode);
}

/* What follows the last slash, which may be nothing. */
static const char *last_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool paths_are_same(const char *a, const char *b)
{
    file_path folders[] = {path_format("%s", a), path_format("%s", b)}; /* dirname changes its argument */
    struct stat first, second;
    return strcmp(last_name(a), last_name(b)) == 0 && stat(dirname(folders[0].text), &first) == 0 &&
           stat(dirname(folders[1].text), &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

size_t folder_free_bytes(const char *path)
{
    struct statvfs space;
    return statvfs(path, &space) == 0 && space.f_blocks ? space.f_bavail * space.f_frsize : SIZE_MAX;
}

bool folder_create(const char *path, mode_t mode, error *err)
{
    file_path part = path_format("%s/", path);
    for (char *end = strchr(part.text + 1, '/'); part.text[0] && end; end = strchr(end + 1, '/')) {
        *end = 0;
        if (mkdir(part.text, mode) != 0 && errno != EEXIST)
            return fail(err, "%s: %s", part.text, strerror(errno));
        *end = '/';
    }
    return access(part.text, W_OK) == 0 || fail(err, "%s: %s", path, strerror(errno));
}

bool new_file_open(new_file *f, const char *path, mode_t mode, error *err)
{
    if (!output_may_replace(path, err))
        return false;
    f->final = path_format("%s", path);
    f->temporary = path_format("%s.%08x" NEW_FILE_SUFFIX, path, (unsigned)random_entropy());
    int descriptor = open(f->temporary.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    f->stream = descriptor < 0 ? NULL : fdopen(descriptor, "wb");
    if (f->stream) {
        flock(descriptor, LOCK_EX); /* keeps new_file_remove_abandoned away */
        return true;
    }
    error_set(err, "%s: %s", path, strerror(errno));
    if (descriptor >= 0) {
        close(descriptor);
        unlink(f->temporary.text);
    }
    return false;
}

bool new_file_or_stream_open(new_file *f, const char *path, mode_t mode, error *err)
{
    struct stat there;
    if (stat(path, &there) != 0 || !(S_ISFIFO(there.st_mode) || S_ISCHR(there.st_mode)))
        return new_file_open(f, path, mode, err);
    *f = (new_file){.final = path_format("%s", path)};
    /* Without O_NONBLOCK, opening a pipe would wait for a reader. It is cleared again so that
     * writes do wait. */
    int descriptor = open(path, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (descriptor >= 0 && fcntl(descriptor, F_SETFL, 0) == 0)
        f->stream = fdopen(descriptor, "wb");
    if (f->stream)
        return true;
    error_set(err, "%s: %s", path, errno == ENXIO ? "nothing reads from it" : strerror(errno));
    if (descriptor >= 0)
        close(descriptor);
    return false;
}

void new_file_remove_abandoned(const char *path)
{
    file_path copy = path_format("%s", path);
    span name = span_of(last_name(path));
    DIR *folder = opendir(dirname(copy.text));
    if (!folder)
        return;
    for (const struct dirent *d; (d = readdir(folder));) {
        span found = span_of(d->d_name);
        if (!span_starts_with(found, name) || fnmatch(TEMPORARY_ENDING, d->d_name + name.size, 0) != 0)
            continue;
        int descriptor = openat(dirfd(folder), d->d_name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        if (descriptor < 0)
            continue;
        if (flock(descriptor, LOCK_EX | LOCK_NB) == 0)
            unlinkat(dirfd(folder), d->d_name, 0);
        close(descriptor);
    }
    closedir(folder);
}

bool new_file_write(new_file *f, const void *data, size_t size, error *err)
{
    return size == 0 || fwrite(data, size, 1, f->stream) == 1 ||
           fail(err, "%s: %s", f->final.text, strerror(errno));
}

bool new_file_finish(new_file *f, bool complete, error *err)
{
    bool is_stream = !f->temporary.text[0];
    /* The name is checked again, since hours can have passed since the file was opened. */
    complete = complete && no_shortage(err) && (is_stream || output_may_replace(f->final.text, err));
    bool closed = fclose(f->stream) == 0;
    if (complete && closed && (is_stream || rename(f->temporary.text, f->final.text) == 0))
        return true;
    if (complete)
        error_set(err, "%s: %s", f->final.text, strerror(errno));
    if (!is_stream)
        unlink(f->temporary.text);
    return false;
}
