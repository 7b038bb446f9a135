/* inspect.c - `lagoon inspect`: what a file is, what it costs to run, and what about it will hurt.
 *
 * It reads only the header, unless it hashes. The facts are gathered as JSON, from which the table
 * is printed. */
#include "base/numbers.h"
#include "base/shortage.h"
#include "cli/file_notes.h"
#include "hub/sha256.h"

/* Published files, by their size and the start of their SHA-256. */
static const struct {
    size_t bytes;
    const char *sha256, *name;
} KNOWN[] = {
    {75173103200, "7da520c5f44bc3c7", "poolside's S 2.1 Q4_K_M, revision A: F16 attention"},
    {68248759648, "e163b2c98908809a", "poolside's S 2.1 Q4_K_M, revision B: Q8_0 attention"},
    {96031829760, "a8b55c75714ea73f",
     "poolside's S 2.1 Q4_K_M, revision C: BF16 experts in 8 layers, YaRN factor 128"},
    {20274300032, "1ac7079101fca5a6", "poolside's XS 2.1 Q4_K_M"},
    {2233764224, "2ee8aa30338d6599", "poolside's S 2.1 DFlash BF16"},
    {2233764000, "24614292", "poolside's S 2.1 DFlash BF16, as first uploaded"},
};

/* Part of a tensor's name, and its role. The first that matches counts. */
static const char *const ROLES[][2] = {
    {"norm", "norms and biases"},
    {"bias", "norms and biases"},
    {"scale", "scales"},
    {"token_embd", "embedding"},
    {"attn_", "attention"},
    {"ffn_gate_inp", "routers"},
    {"_exps", "routed experts"},
    {"_shexp", "shared experts"},
    {"ffn_", "dense networks"},
    {"output.", "head"},
    {"", "other"},
};

static const char *role_of(const gguf_tensor *t)
{
    int i = 0;
    while (ROLES[i][0][0] && !span_contains(t->name, ROLES[i][0]))
        i++;
    return ROLES[i][1];
}

static void increase(json_object *object, const char *key, size_t amount)
{
    json_put_integer(object, key, json_object_get_int64(json_get(object, key)) + (int64_t)amount);
}

/* Adds a row for each role and type. It starts at the second role, since the first has the same name. */
static void tabulate(json_object *all, const gguf *file)
{
    json_object *rows = json_put_array(all, "tensors");
    for (int kind = 1; kind < COUNT_OF(ROLES); kind++) {
        json_object *by_type[TYPE_ID_LIMIT] = {NULL};
        for (const gguf_tensor *t = file->tensors; t < file->tensors + file->tensor_count; t++) {
            if (strcmp(role_of(t), ROLES[kind][1]) != 0)
                continue;
            if (!by_type[t->type])
                by_type[t->type] = json_push_object(rows);
            json_object *row = by_type[t->type];
            json_put_string(row, "role", ROLES[kind][1]);
            json_put_string(row, "type", type_find(t->type)->name);
            increase(row, "count", 1);
            increase(row, "bytes", t->bytes);
        }
    }
}

static void describe_model(json_object *all, const model *m)
{
    const shape *s = &m->shape;
    chat_format format = chat_format_of_family(shape_family(s, m->file));
    /* One position's keys and values in one layer, as f16. */
    size_t position = 2 * sizeof(uint16_t) * SHAPE_HEAD_SIZE * (size_t)s->kv_heads;
    int sliding = shape_sliding_layers(s);
    chat_format_of_template(&format, gguf_string(m->file, "tokenizer.chat_template"));
    file_notes_add(json_get(all, "warnings"), m, &CHAT_DEFAULTS);
    json_put_string(all, "model", family_name(shape_family(s, m->file)));
    json_put_integer(all, "layers", s->layer_count);
    json_put_integer(all, "window_layers", sliding);
    json_put_integer(all, "experts", s->experts);
    json_put_integer(all, "experts_used", s->experts_used);
    json_put_string(all, "chat_format", format.name);
    json_put_integer(all, "n_ctx_train", s->context);
    json_put_real(all, "rope_base", s->global_rope.base);
    json_put_real(all, "yarn_factor", s->global_rope.factor);
    json_put_integer(all, "yarn_original_context", s->global_rope.original_context);
    json_put_integer(all, "bytes_read_per_token", (int64_t)bytes_read_per_token(m));
    json_put_integer(all, "kv_bytes_per_token", (int64_t)position * (s->layer_count - sliding));
    json_put_integer(all, "window_kv_bytes", (int64_t)position * sliding * s->window);
}

static bool identify(json_object *all, const gguf *file, bool hash, error *err)
{
    json_object *parts = json_put_array(all, "files");
    for (const gguf_shard *shard = file->shards; shard < file->shards + file->shard_count; shard++) {
        json_object *part = json_push_object(parts);
        sha256_text sum = {""};
        if (hash && !sha256_of_file(shard->path, &sum, err))
            return false;
        json_put_string(part, "path", shard->path);
        json_put_integer(part, "bytes", (int64_t)shard->size);
        if (hash)
            json_put_string(part, "sha256", sum.text);
        for (int i = 0; i < COUNT_OF(KNOWN); i++)
            if (shard->size == KNOWN[i].bytes &&
                (!hash || span_starts_with(span_of(sum.text), span_of(KNOWN[i].sha256))))
                json_put_string(all, hash ? "revision" : "same_size_as", KNOWN[i].name);
    }
    return true;
}

static void print_text(json_object *all)
{
    struct json_object_iter fact;
    json_object_object_foreachC(all, fact)
    {
        if (!json_object_is_type(fact.val, json_type_array))
            printf("%-22s %s\n", fact.key, json_object_get_string(fact.val));
    }
    for (size_t i = 0; i < json_length(json_get(all, "files")); i++)
        if (json_get(json_at(json_get(all, "files"), i), "sha256"))
            printf("%-22s %s\n", "sha256",
                   json_text(json_get(json_at(json_get(all, "files"), i), "sha256")).data);
    printf("\n%-18s %-8s %7s %10s\n", "role", "type", "tensors", "MiB");
    for (size_t i = 0; i < json_length(json_get(all, "tensors")); i++) {
        json_object *row = json_at(json_get(all, "tensors"), i);
        printf("%-18s %-8s %7d %10.1f\n", json_text(json_get(row, "role")).data,
               json_text(json_get(row, "type")).data, json_object_get_int(json_get(row, "count")),
               json_object_get_double(json_get(row, "bytes")) / MIB);
    }
    for (size_t i = 0; i < json_length(json_get(all, "warnings")); i++)
        printf("%swarning: %s\n", i ? "" : "\n", json_text(json_at(json_get(all, "warnings"), i)).data);
}

bool inspect_main(const inspect_options *o, error *err)
{
    gguf *file = gguf_open(o->path, err);
    if (!file)
        return false;
    model *m = malloc(sizeof *m);
    json_object *all = json_new_object();
    bool is_draft = span_contains(gguf_string(file, "general.architecture"), "dflash");
    bool ok = (m || out_of_memory(err)) && (is_draft || model_bind(m, file, (yarn_override){0}, err));
    json_put_array(all, "warnings");
    if (ok && is_draft)
        json_put_string(all, "model", "DFlash draft model");
    else if (ok)
        describe_model(all, m);
    json_put_integer(all, "tensor_bytes", (int64_t)file->tensor_bytes);
    tabulate(all, file);
    ok = ok && identify(all, file, o->hash, err);
    if (ok && o->json)
        print_json_and_free(json_object_get(all));
    else if (ok)
        print_text(all);
    json_object_put(all);
    free(m);
    gguf_close(file);
    return ok;
}
