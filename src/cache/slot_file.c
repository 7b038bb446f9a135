/* slot_file.c - a saved slot's file, which users keep across releases. It is little-endian, with no padding:
 *
 *     bytes
 *     8             "LAGOONSL"
 *     4             version, 1
 *     4             length, in tokens
 *     16            the `contents` of the model's identity, as `high` and then `low`
 *     4 * length    the tokens
 *                   the global layers' pages, from page 0 to the last one that is begun
 *                   the window layers' pages, from sequences_window_start(length) to the same one
 *     16            checksum
 *
 * A page is as in page_transfer, unless migration.h recognises the identity. The checksum is a chain of
 * digest_after, from zero, over the header, the tokens, and then each page by itself. */
#include "cache/slot_file.h"

#include "base/files.h"
#include "base/numbers.h"
#include "base/shortage.h"
#include "cache/migration.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#define SLOT_MAGIC "LAGOONSL"
#define SLOT_VERSION 1
/* The most that the device copies in one call, during which no step runs. */
#define BATCH_PAGES 64
#define BATCH_BYTES (32 * MIB)

typedef struct {
    char magic[8];
    uint32_t version, length;
    digest model;
} slot_header;

static_assert(sizeof(slot_header) == 32, "the header is a stored format");

typedef enum { SAVING, CHECKING, RESTORING } direction;

/* One walk through the file's parts serves all three directions. */
typedef struct {
    const slot_file *file;
    direction direction;
    FILE *stream;
    digest checksum; /* of the parts so far */
    size_t bytes;
    int block_layers; /* see migration.h */
    error *err;
} walk;

/* Writes or reads one part, and adds it to the checksum. */
static bool walk_bytes(walk *w, void *data, size_t size)
{
    size_t done = w->direction == SAVING ? fwrite(data, 1, size, w->stream) : fread(data, 1, size, w->stream);
    if (done != size)
        return fail(w->err, "%s: %s", w->file->path,
                    w->direction == SAVING || ferror(w->stream) ? strerror(errno) : "the file is cut short");
    w->checksum = digest_after(w->checksum, data, size);
    w->bytes += size;
    return true;
}

/* The pages from `first` to the one that holds the last of `length` tokens, a batch at a time. */
static bool walk_pages(walk *w, layer_kind kind, int first, int length)
{
    const slot_file *f = w->file;
    size_t size = f->device->page_bytes[kind];
    int end = divide_up(length, KV_PAGE);
    int most = (int)min_size(max_size(BATCH_BYTES / max_size(size, 1), 1), BATCH_PAGES);
    /* One more page is for converting from. The extra byte is for a model with no layers of this kind. */
    uint8_t *pages[BATCH_PAGES], *memory = malloc((size_t)(most + 1) * size + 1);
    if (!memory)
        return out_of_memory(w->err);
    for (int i = 0; i < most; i++)
        pages[i] = memory + (size_t)i * size;
    page_transfer move = {f->sequence, kind, first, 0, pages, w->direction == RESTORING};
    bool ok = true;
    for (; ok && move.first < end; move.first += move.count) {
        move.count = min_int(end - move.first, most);
        ok = w->direction != SAVING || f->copy(f->context, &move);
        for (int i = 0; ok && i < move.count; i++) {
            uint8_t *stored = w->block_layers ? memory + (size_t)most * size : pages[i];
            ok = walk_bytes(w, stored, size);
            if (ok && w->block_layers)
                migration_convert_page(pages[i], stored, size, f->device->sequences, kind, w->block_layers);
        }
        ok = ok && (w->direction != RESTORING || f->copy(f->context, &move));
    }
    free(memory);
    return ok;
}

/* Everything after the header. The checksum is not hard to forge, so the tokens are checked too. */
static bool walk_body(walk *w, int *tokens, int length)
{
    const sequences *table = w->file->device->sequences;
    if (!walk_bytes(w, tokens, (size_t)length * sizeof *tokens) || !walk_pages(w, GLOBAL_LAYERS, 0, length) ||
        !walk_pages(w, WINDOW_LAYERS, sequences_window_start(table, length), length))
        return false;
    digest expected = w->checksum;
    digest stored = expected; /* saving writes it, and reading replaces it */
    if (!walk_bytes(w, &stored, sizeof stored))
        return false;
    bool sound = digest_equal(stored, expected);
    for (int i = 0; i < length; i++)
        sound &= tokens[i] >= 0 && tokens[i] < w->file->vocabulary;
    return sound || fail(w->err, "%s: the file is damaged", w->file->path);
}

bool slot_file_save(const slot_file *f, int length, size_t *bytes, error *err)
{
    new_file out;
    new_file_remove_abandoned(f->path);
    if (!new_file_open(&out, f->path, 0600, err))
        return false;
    slot_header header = {.version = SLOT_VERSION, .length = (uint32_t)length, .model = f->model->contents};
    memcpy(header.magic, SLOT_MAGIC, sizeof header.magic);
    walk w = {f, SAVING, out.stream, .err = err};
    bool ok = walk_bytes(&w, &header, sizeof header) && walk_body(&w, f->tokens, length);
    *bytes = w.bytes;
    return new_file_finish(&out, ok, err);
}

/* The caller closes the stream if there is one, also after a failure. */
static bool open_and_read_header(walk *w, int *length)
{
    const slot_file *f = w->file;
    slot_header header;
    struct stat there;
    if (stat(f->path, &there) == 0 && !S_ISREG(there.st_mode)) /* opening a pipe would wait for ever */
        return fail(w->err, "%s: not a slot that Lagoon saved", f->path);
    w->stream = fopen(f->path, "rbe");
    if (!w->stream)
        return fail(w->err, "%s: %s", f->path, strerror(errno));
    if (!walk_bytes(w, &header, sizeof header) || memcmp(header.magic, SLOT_MAGIC, sizeof header.magic) != 0)
        return fail(w->err, "%s: not a slot that Lagoon saved", f->path);
    if (header.version != SLOT_VERSION)
        return fail(w->err, "%s: saved by a later release, in format %u", f->path, header.version);
    if (!digest_equal(header.model, f->model->contents)) {
        w->block_layers = migration_block_layers(f->model, header.model);
        if (!w->block_layers)
            return fail(w->err, "%s: saved with other weights, RoPE settings or KV types", f->path);
    }
    *length = (int)header.length;
    return header.length <= (uint32_t)f->device->sequences->capacity.context ||
           fail(w->err, "%s: its %u tokens need a larger -c", f->path, header.length);
}

bool slot_file_check(const slot_file *f, int *length, error *err)
{
    walk w = {f, CHECKING, .err = err};
    bool ok = open_and_read_header(&w, length);
    int *tokens = ok ? calloc((size_t)*length + 1, sizeof *tokens) : NULL;
    ok = ok && (tokens || out_of_memory(err)) && walk_body(&w, tokens, *length);
    free(tokens);
    if (w.stream)
        fclose(w.stream);
    return ok;
}

bool slot_file_restore(const slot_file *f, int length, size_t *bytes, error *err)
{
    walk w = {f, RESTORING, .err = err};
    int found;
    bool ok = open_and_read_header(&w, &found) &&
              (found == length || fail(err, "%s: the file has changed", f->path)) &&
              walk_body(&w, f->tokens, length);
    if (w.stream)
        fclose(w.stream);
    *bytes = w.bytes;
    return ok;
}
