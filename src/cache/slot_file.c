#include "cache/slot_file.h"

#include "base/files.h"
#include "base/numbers.h"
#include "base/shortage.h"

#include <errno.h>
#include <stdlib.h>

#define SLOT_MAGIC "LAGOONSL"
#define SLOT_VERSION 1

typedef struct {
    char magic[8];
    uint32_t version, length;
    digest model;
} slot_header;

typedef enum { SAVING, CHECKING, RESTORING } direction;

/* One walk through the file's parts serves all three directions. */
typedef struct {
    const slot_file *file;
    direction direction;
    FILE *stream;
    digest checksum;
    size_t bytes;
    error *err;
} walk;

static bool pass_bytes(walk *w, void *data, size_t size)
{
    size_t done = w->direction == SAVING ? fwrite(data, 1, size, w->stream) : fread(data, 1, size, w->stream);
    if (done != size)
        return fail(w->err, "%s: %s", w->file->path,
                    w->direction == SAVING || ferror(w->stream) ? strerror(errno) : "the file is cut short");
    w->checksum = digest_after(w->checksum, data, size);
    w->bytes += size;
    return true;
}

static bool pass_pages(walk *w, layer_kind kind, int first, int length)
{
    device *d = w->file->device;
    uint8_t *page = malloc(d->page_bytes[kind] + 1);
    page_transfer move = {w->file->sequence, kind, first, 1, &page, w->direction == RESTORING};
    bool ok = page || out_of_memory(w->err);
    for (; ok && move.first < divide_up(length, KV_PAGE); move.first++)
        ok = (w->direction != SAVING || d->copy(d, &move)) && pass_bytes(w, page, d->page_bytes[kind]) &&
             (w->direction != RESTORING || d->copy(d, &move));
    free(page);
    return ok || (d->lost && fail(w->err, "the device is lost"));
}

static bool pass_body(walk *w, int *tokens, int length)
{
    const sequences *table = w->file->device->sequences;
    if (!pass_bytes(w, tokens, (size_t)length * sizeof *tokens) || !pass_pages(w, GLOBAL_LAYERS, 0, length) ||
        !pass_pages(w, WINDOW_LAYERS, sequences_window_start(table, length), length))
        return false;
    digest expected = w->checksum, stored = expected;
    if (!pass_bytes(w, &stored, sizeof stored))
        return false;
    bool sound = digest_equal(stored, expected);
    for (int i = 0; i < length; i++)
        sound &= tokens[i] >= 0 && tokens[i] < w->file->vocabulary;
    return sound || fail(w->err, "%s: the file is damaged", w->file->path);
}

bool slot_file_save(const slot_file *f, size_t *bytes, error *err)
{
    new_file out;
    new_file_remove_abandoned(f->path);
    if (!new_file_open(&out, f->path, 0600, err))
        return false;
    int length = f->device->sequences->all[f->sequence].length;
    slot_header header = {.version = SLOT_VERSION, .length = (uint32_t)length, .model = f->model};
    memcpy(header.magic, SLOT_MAGIC, sizeof header.magic);
    walk w = {f, SAVING, out.stream, .err = err};
    bool ok = pass_bytes(&w, &header, sizeof header) && pass_body(&w, f->tokens, length);
    *bytes = w.bytes;
    return new_file_finish(&out, ok, err);
}

static bool open_and_read_header(walk *w, int *length)
{
    const slot_file *f = w->file;
    slot_header header;
    w->stream = fopen(f->path, "rbe");
    if (!w->stream)
        return fail(w->err, "%s: %s", f->path, strerror(errno));
    if (!pass_bytes(w, &header, sizeof header) || memcmp(header.magic, SLOT_MAGIC, sizeof header.magic) != 0)
        return fail(w->err, "%s: not a slot that Lagoon saved", f->path);
    if (header.version != SLOT_VERSION)
        return fail(w->err, "%s: saved by a later release, in format %u", f->path, header.version);
    if (!digest_equal(header.model, f->model))
        return fail(
            w->err,
            "%s: saved with other weights, RoPE settings or KV types, or with other layers on the CPU",
            f->path);
    *length = (int)header.length;
    return header.length <= (uint32_t)f->device->sequences->capacity.context ||
           fail(w->err, "%s: its %u tokens need a larger -c", f->path, header.length);
}

bool slot_file_check(const slot_file *f, int *length, error *err)
{
    walk w = {f, CHECKING, .err = err};
    bool ok = open_and_read_header(&w, length);
    int *tokens = ok ? calloc((size_t)*length + 1, sizeof *tokens) : NULL;
    ok = ok && (tokens || out_of_memory(err)) && pass_body(&w, tokens, *length);
    free(tokens);
    if (w.stream)
        fclose(w.stream);
    return ok;
}

bool slot_file_restore(const slot_file *f, int length, size_t *bytes, error *err)
{
    walk w = {f, RESTORING, .err = err};
    int found;
    f->device->resume(f->device, f->sequence, 0, length);
    bool ok = open_and_read_header(&w, &found) &&
              (found == length || fail(err, "%s: the file has changed", f->path)) &&
              pass_body(&w, f->tokens, length);
    if (w.stream)
        fclose(w.stream);
    if (!ok)
        f->device->rewind(f->device, f->sequence, 0);
    *bytes = w.bytes;
    return ok;
}
