/* A GGUF file, or a header whose tensors are then zeros. What is accepted must also run. */
#include "base/numbers.h"
#include "fuzz.h"

#include <stdlib.h>

#define TENSOR_BYTES MIB

static void use_tokenizer(const gguf *file, int size)
{
    tokenizer *t = tokenizer_open(file, size, &(error){0});
    buffer ids = {0};
    if (t && tokenizer_encode(t, &(tokenizer_input){.text = span_of("<think>Hello, wörld\n\n 123")}, &ids,
                              &(error){0}))
        for (int i = 0; i < token_count(&ids); i++)
            REQUIRE(token_ids(&ids)[i] >= 0 && token_ids(&ids)[i] < size);
    buffer_free(&ids);
    tokenizer_close(t);
}

static void run(const char *path)
{
    error err;
    engine_options options = ENGINE_DEFAULTS;
    options.path = path;
    options.gpus.names = "none";
    options.plan.context = 64;
    options.plan.threads = 1;
    engine *e = engine_open(&options, &err);
    float *logits = e ? calloc((size_t)engine_model(e)->shape.vocabulary, sizeof *logits) : NULL;
    if (logits && engine_plan(e)->capacity.step_rows >= 2 && engine_load(e, &err))
        engine_step(e, (int[]){0, engine_model(e)->shape.vocabulary - 1}, 2, 1, logits, &err);
    free(logits);
    engine_close(e);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static model bound;
    error err;
    span input = {(const char *)data, size};
    size_t zeros = fuzz_take_mode(&input, 2) ? TENSOR_BYTES : 0;
    const model *demo = engine_model(fuzz_chat()->engine);
    const char *path = fuzz_file(input, input.size + zeros);
    gguf *file = gguf_open(path, &err);
    if (!file)
        return 0;
    for (const gguf_tensor *t = file->tensors; t < file->tensors + file->tensor_count; t++)
        REQUIRE(t->bytes == 0 || (gguf_holds(file, t->data) && gguf_holds(file, t->data + t->bytes - 1)));
    if (model_bind(&bound, file, (yarn_override){0}, &err)) {
        use_tokenizer(file, bound.shape.vocabulary);
        run(path);
    }
    model_bind_draft(&bound, file, demo, &err);
    gguf_close(file);
    return 0;
}
