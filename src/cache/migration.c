#include "cache/migration.h"

#include "cache/disk.h"
#include "cache/folder.h"
#include "kernels/kv_blocks.h"

#include <assert.h>

int migration_block_layers(const identity *ours, digest contents)
{
    identity earlier;
    for (int layers = ours->model->shape.layer_count; layers > 0; layers--)
        if (identity_with_block_layers(&earlier, ours, layers) && digest_equal(earlier.contents, contents))
            return layers;
    return 0;
}

/* Whether the folder's `about` file is this text and a newline. */
static bool describes(const char *root, const char *name, span about)
{
    char text[PATH_MAX + 128];
    FILE *file = fopen(path_format("%s/%s/" FOLDER_ABOUT, root, name).text, "re");
    size_t size = file ? fread(text, 1, sizeof text, file) : 0;
    if (file)
        fclose(file);
    return size == about.size + 1 && memcmp(text, about.data, about.size) == 0;
}

/* Whether another folder has this model's description. Working out every earlier identity reads the model
 * many times, so it is done only then. */
static bool has_namesake(const identity *ours, const char *root, span about)
{
    buffer models = {0};
    bool found = false;
    folder_list(root, &models);
    for (int i = 0; i < BUFFER_COUNT(&models, folder_model); i++) {
        const char *name = BUFFER_ITEMS(&models, folder_model)[i].name.text;
        found |= strcmp(name, digest_hex(ours->file).text) != 0 && describes(root, name, about);
    }
    buffer_free(&models);
    return found;
}

void migration_adopt_prompts(const identity *ours, const char *root, span about)
{
    if (!has_namesake(ours, root, about))
        return;
    identity earlier;
    for (int layers = ours->model->shape.layer_count; layers > 0; layers--)
        if (identity_with_block_layers(&earlier, ours, layers))
            disk_adopt(root, earlier.file, ours->file, layers);
}

void migration_convert_page(uint8_t *out, const uint8_t *stored, size_t bytes, const sequences *table,
                            layer_kind kind, int block_layers)
{
    const shape *s = table->shape;
    const tensor_type *types = table->capacity.kv_types;
    size_t head_bytes = KV_PAGE * footprint_head_bytes(&table->capacity), at = 0;
    memcpy(out, stored, bytes);
    for (int layer = 0; layer < s->layer_count; layer++) {
        if (s->layers[layer].sliding != (kind == WINDOW_LAYERS))
            continue;
        bool is_in_blocks = layer >= s->layer_count - block_layers;
        const uint8_t *from = stored + at;
        for (kv_side side = KV_KEYS; is_in_blocks && side < KV_SIDES; side++) {
            size_t within_head = side == KV_KEYS ? 0 : kv_side_bytes(types[KV_KEYS]);
            for (size_t head = 0; head < (size_t)s->kv_heads; head++) {
                kv_side_from_blocks(out + at + head * head_bytes + within_head, from, side, types[side]);
                from += kv_side_bytes(types[side]);
            }
        }
        at += (size_t)s->kv_heads * head_bytes;
    }
    assert(at == bytes);
}
