#include "cli/file_notes.h"

#include "base/log.h"
#include "base/numbers.h"

#include <stdarg.h>

__attribute__((format(printf, 2, 3))) static void warn(json_object *notes, const char *format, ...)
{
    char text[300];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    json_push(notes, json_new_string(text));
}

/* A file whose experts are all floats is unquantized on purpose, and gets no note. Float attention gets one
 * if converting it saves more than 5% of `token_bytes`. */
static void warn_of_types(json_object *notes, const gguf *file, size_t token_bytes, bool converts_attention)
{
    size_t saving = 0, float_experts = 0, experts = 0;
    for (const gguf_tensor *t = file->tensors; t < file->tensors + file->tensor_count; t++) {
        if (!span_ends_with(t->name, span_of(".weight"))) /* a bias or a scale */
            continue;
        bool is_expert = span_contains(t->name, "_exps");
        bool is_attention = span_contains(t->name, "attn_") && !span_contains(t->name, "norm");
        if (is_attention && type_is_float(t->type) && !converts_attention)
            saving += t->bytes - type_row_bytes(TYPE_Q8_0, t->dims[0] * t->dims[1]);
        experts += is_expert ? t->bytes : 0;
        float_experts += is_expert && type_is_float(t->type) ? t->bytes : 0;
    }
    if (float_experts < experts && saving > token_bytes / 20)
        warn(notes,
             "attention is not quantized; --attn-type q8_0 saves %zu MiB, which is %.0f%% of what each token "
             "reads",
             (saving + MIB / 2) / MIB, 100.0 * (double)saving / (double)token_bytes);
    if (float_experts && float_experts < experts)
        warn(notes,
             "%.1f GiB of routed experts are not quantized; `lagoon quantize --tensor-type _exps=q4_k` "
             "converts them",
             in_gib(float_experts));
}

static void add_bytes(void *total, const void *data, size_t bytes)
{
    (void)data;
    *(size_t *)total += bytes;
}

size_t bytes_read_per_token(const model *m)
{
    size_t bytes = 0;
    model_visit_head(m, add_bytes, &bytes);
    for (int l = 0; l < m->shape.layer_count; l++) {
        model_visit_layer(m, l, add_bytes, &bytes);
        model_visit_experts(m, l, 0, m->shape.experts_used, add_bytes, &bytes);
    }
    return bytes;
}

void file_notes_add(json_object *notes, const model *m, const chat_options *chosen)
{
    const shape *s = &m->shape;
    chat_format format = chat_format_of_family(shape_family(s, m->file));
    if (!chosen->format.name &&
        !chat_format_of_template(&format, gguf_string(m->file, "tokenizer.chat_template")))
        warn(notes, "it has no known chat template, so %s is a guess; see --chat-template", format.name);
    if (chosen->engine.yarn.factor == 0 && s->window && s->global_rope.factor > 32)
        warn(
            notes,
            "its YaRN factor is %g; poolside recommends 32 for quality up to 262,144 tokens: --rope-scale 32",
            s->global_rope.factor);
    warn_of_types(notes, m->file, bytes_read_per_token(m), chosen->engine.quantizes_attention);
}

void file_notes_log(const model *m, const chat_options *chosen)
{
    json_object *notes = json_new_array();
    file_notes_add(notes, m, chosen);
    for (size_t i = 0; i < json_length(notes); i++)
        log_warning("%s: %s", m->file->path, json_text(json_at(notes, i)).data);
    json_object_put(notes);
}
