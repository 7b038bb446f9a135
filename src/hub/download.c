/* download.c - a blob grows as PATH.incomplete, and after a failure goes on from there with a range request.
 * It is renamed to PATH only once it is whole, synced and checked, so a file of that name and size is
 * trusted. */
#include "hub/download.h"

#include "base/files.h"
#include "base/log.h"
#include "base/numbers.h"
#include "hub/retry.h"
#include "hub/sha256.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define SILENCE_SECONDS 30

typedef struct {
    const download *download;
    int descriptor;
    int cause;     /* the errno of a write that failed; EFBIG if more came than was listed; or 0 */
    size_t have;   /* bytes of the file so far */
    bool is_first; /* nothing has come of the current reply yet */
    progress shown;
} receiving;

static file_path incomplete(const char *path)
{
    return path_format("%s.incomplete", path);
}

static size_t size_of(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 ? (size_t)about.st_size : 0;
}

static bool is_there(const char *path, size_t bytes)
{
    return access(path, R_OK) == 0 && size_of(path) == bytes;
}

size_t download_missing(const char *path, size_t bytes)
{
    return is_there(path, bytes) ? 0 : bytes - min_size(size_of(incomplete(path).text), bytes);
}

static bool receive(void *context, long status, span bytes)
{
    receiving *r = context;
    size_t total = r->download->file->bytes;
    if (r->is_first && status == 200) /* the server does not do ranges */
        r->have = 0;
    r->is_first = false;
    r->cause = bytes.size > total - r->have ? EFBIG : 0;
    while (bytes.size && !r->cause) {
        ssize_t written = pwrite(r->descriptor, bytes.data, bytes.size, (off_t)r->have);
        if (written < 0) {
            r->cause = errno;
        } else {
            r->have += (size_t)written;
            bytes = span_from(bytes, (size_t)written);
        }
    }
    progress_update(&r->shown, (double)r->have / (double)total);
    return !r->cause;
}

/* Asks for the rest of the file until it is whole, or retry.h gives up. */
static bool receive_all(receiving *r, const char *path, error *err)
{
    const download *d = r->download;
    retries attempts = {.has_reached_server = true};
    for (size_t furthest = r->have; r->have < d->file->bytes;) {
        web_reply reply;
        r->is_first = true;
        if (web_send(&(web_request){d->url, d->token, NULL, r->have, SILENCE_SECONDS, receive, r}, &reply,
                     err)) {
            /* This is heard of only if bytes are still missing. */
            error_set(err, "%s: the reply ended early", d->url);
            reply.is_transient = true;
        }
        if (r->cause)
            return fail(err, "%s: %s", path, strerror(r->cause));
        if (reply.status == 401 || reply.status == 403)
            error_set(err, "%s: it %s", err->message, hub_token_advice(d->token));
        if (r->have > furthest) /* a server without ranges starts again, and that is no progress */
            attempts.failures = 0;
        furthest = max_size(furthest, r->have);
        if (r->have < d->file->bytes && !retry_after_waiting(&attempts, &reply, err))
            return fail(err, "%s; the same command goes on from %.0f%%", err->message,
                        100.0 * (double)r->have / (double)d->file->bytes);
    }
    return fsync(r->descriptor) == 0 || fail(err, "%s: %s", path, strerror(errno));
}

/* Compares the file's SHA-256 with the listed one, and removes it if they differ. */
static bool check(const download *d, const char *path, error *err)
{
    sha256_text sum;
    if (strlen(d->file->blob) != sizeof sum.text - 1) /* only large files are published with one */
        return true;
    if (!sha256_of_file(path, &sum, err))
        return false;
    if (strcmp(sum.text, d->file->blob) == 0)
        return true;
    unlink(path);
    return fail(err, "%s arrived damaged: its SHA-256 is %s and not %s; it is removed, so try again",
                d->file->name, sum.text, d->file->blob);
}

static bool fetch(const download *d, error *err)
{
    file_path partial = incomplete(d->path);
    if (size_of(partial.text) > d->file->bytes)
        unlink(partial.text);
    receiving r = {d, open(partial.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0666), .have = size_of(partial.text),
                   .shown = progress_start("downloading")};
    if (r.descriptor < 0)
        return fail(err, "%s: %s", partial.text, strerror(errno));
    log_info("%s: %.2f GiB%s", d->file->name, in_gib(d->file->bytes), r.have ? ", resuming" : "");
    bool ok = receive_all(&r, partial.text, err);
    close(r.descriptor);
    progress_end(&r.shown);
    return ok && check(d, partial.text, err) &&
           (rename(partial.text, d->path) == 0 || fail(err, "%s: %s", d->path, strerror(errno)));
}

bool download_run(const download *d, error *err)
{
    if (is_there(d->path, d->file->bytes))
        return true;
    int lock = open(d->lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0)
        return fail(err, "%s: %s", d->lock_path, strerror(errno));
    if (flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        log_info("%s: waiting for another program that is downloading it", d->file->name);
        flock(lock, LOCK_EX);
    }
    bool ok = is_there(d->path, d->file->bytes) || fetch(d, err);
    close(lock);
    return ok;
}
