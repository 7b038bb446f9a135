/* expert_usage.c - the file FOLDER/experts-DIGEST, which users keep across releases. It is little-endian:
 *
 *     offset  bytes
 *     0       8      "LAGOONEU"
 *     8       4      version, 1
 *     12      4      layers, dense ones included
 *     16      4      experts in a layer
 *     20             f32 counts, [layers][experts]
 *
 * DIGEST is name_of the model. There is no checksum, so the counts are only checked for being plausible. */
#include "engine/expert_usage.h"

#include "base/digest.h"

#include <assert.h>
#include <stdlib.h>

#define USAGE_VERSION 1
/* Earlier runs count as this many tokens at most, so that a change in the user's work soon shows. */
#define REMEMBERED_TOKENS 20000
/* No run gets near this, so a greater count is damage. */
#define IMPLAUSIBLE_COUNT 1e12f

typedef struct {
    char magic[8];
    uint32_t version, layers, experts;
} usage_header;

static_assert(sizeof(usage_header) == 20, "the header is a stored format");

static usage_header header_for(const shape *s)
{
    return (usage_header){{'L', 'A', 'G', 'O', 'O', 'N', 'E', 'U'},
                          USAGE_VERSION,
                          (uint32_t)s->layer_count,
                          (uint32_t)s->experts};
}

static bool read_counts(expert_usage *u)
{
    usage_header found, expected = header_for(u->shape);
    FILE *file = fopen(u->path.text, "rbe");
    bool ok = file && fread(&found, sizeof found, 1, file) == 1 &&
              memcmp(&found, &expected, sizeof found) == 0 &&
              fread(u->counts, sizeof *u->counts, u->size, file) == u->size;
    if (file)
        fclose(file);
    for (size_t i = 0; ok && i < u->size; i++)
        ok = u->counts[i] >= 0 && u->counts[i] < IMPLAUSIBLE_COUNT;
    return ok;
}

/* Scales one layer's counts, [experts], down to the choices of REMEMBERED_TOKENS tokens if they are more. */
static void fade(float *counts, const shape *s)
{
    float total = 0, most = (float)REMEMBERED_TOKENS * (float)s->experts_used;
    for (int e = 0; e < s->experts; e++)
        total += counts[e];
    for (int e = 0; total > most && e < s->experts; e++)
        counts[e] *= most / total;
}

/* The routers' biases tell models apart, and are the same in every quantization of one. */
static digest name_of(const model *m)
{
    digest name = {0};
    for (const layer_weights *w = m->layers; w < m->layers + m->shape.layer_count; w++)
        if (w->router_bias)
            name = digest_after(name, w->router_bias, (size_t)m->shape.experts * sizeof *w->router_bias);
    return name;
}

void expert_usage_load(expert_usage *u, const model *m, const char *folder)
{
    const shape *s = &m->shape;
    *u = (expert_usage){.size = (size_t)s->layer_count * (size_t)s->experts,
                        .path = path_format("%s/experts-%s", folder, digest_hex(name_of(m)).text),
                        .shape = s};
    if (!folder_create(folder, 0700, &(error){0}) || !(u->counts = calloc(u->size, sizeof *u->counts)))
        return;
    if (!read_counts(u))
        memset(u->counts, 0, u->size * sizeof *u->counts);
    for (size_t first = 0; first < u->size; first += (size_t)s->experts)
        fade(u->counts + first, s);
}

void expert_usage_close(expert_usage *u)
{
    new_file f;
    error ignored;
    if (u->counts && new_file_open(&f, u->path.text, 0600, &ignored)) {
        usage_header header = header_for(u->shape);
        new_file_finish(&f,
                        new_file_write(&f, &header, sizeof header, &ignored) &&
                            new_file_write(&f, u->counts, u->size * sizeof *u->counts, &ignored),
                        &ignored);
    }
    free(u->counts);
}
