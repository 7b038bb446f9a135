/* quantize.c - `lagoon quantize`: writes a model again with some tensors in other types. convert/ does
 * the work. */
#include "base/machine.h"
#include "base/numbers.h"
#include "base/shortage.h"
#include "cli/commands.h"
#include "convert/rewrite.h"
#include "gguf/writer.h"

#include <signal.h>

static atomic_bool interrupted;

static void on_signal(int number)
{
    (void)number;
    atomic_store(&interrupted, true);
}

static void report(const rewrite *r, const written_tensor *tensors, bool as_json)
{
    size_t bytes = 0;
    int counts[TYPE_ID_LIMIT] = {0}, changed = 0;
    for (const written_tensor *t = tensors; t->source; t++) {
        bytes += written_bytes(*t);
        counts[t->type]++;
        if (t->type != t->source->type)
            changed++;
    }
    double saved = ((double)r->source->tensor_bytes - (double)bytes) / MIB;
    json_object *all = json_new_object();
    json_put_integer(all, "input_tensor_bytes", (int64_t)r->source->tensor_bytes);
    json_put_integer(all, "output_tensor_bytes", (int64_t)bytes);
    json_put_integer(all, "converted_tensors", changed);
    json_object *types = json_put_object(all, "types");
    if (!as_json)
        printf("%d of %zu tensors converted: %.0f MiB to %.0f MiB, %.0f MiB saved\n", changed,
               r->source->tensor_count, (double)r->source->tensor_bytes / MIB, (double)bytes / MIB, saved);
    for (uint32_t type = 0; type < TYPE_ID_LIMIT; type++) {
        if (counts[type])
            json_put_integer(types, type_find(type)->name, counts[type]);
        if (counts[type] && !as_json)
            printf("%6d %s\n", counts[type], type_find(type)->name);
    }
    if (as_json)
        print_json_and_free(all);
    else
        json_object_put(all);
}

static bool run(rewrite *r, const written_tensor *tensors, const quantize_options *o, error *err)
{
    int threads = o->threads;
    signal(SIGINT, on_signal); /* so that the partial file is removed */
    signal(SIGTERM, on_signal);
    r->threads = pool_open(threads ? threads : min_int(machine_cores(), POOL_MAX_THREADS), err);
    bool ok = r->threads && rewrite_run(r, tensors, o->out, err);
    pool_close(r->threads);
    return ok;
}

bool quantize_main(const quantize_options *o, error *err)
{
    const recipe *wanted = &o->recipe;
    if (wanted->preset == PRESET_NONE && wanted->override_count == 0)
        return fail(err, "say what to convert, with --preset " PRESET_NAMES " or --tensor-type PATTERN=TYPE");
    if (!o->out && !o->dry_run)
        return fail(err, "name the file to write, after the one to read");
    importance weights = {0};
    gguf *source = gguf_open(o->in, err);
    tensor_type *types = source ? calloc(source->tensor_count + 1, sizeof *types) : NULL;
    rewrite r = {source, types, recipe_file_type(wanted), &weights, .interrupt = &interrupted};
    bool ok = source && (types || out_of_memory(err)) && recipe_apply(wanted, source, types, err) &&
              (!o->importance || importance_open(&weights, o->importance, err)) && rewrite_check(&r, err);
    written_tensor *tensors = ok ? rewrite_tensors(&r) : NULL;
    ok = ok && (tensors || out_of_memory(err)) && (o->dry_run || run(&r, tensors, o, err));
    if (ok)
        report(&r, tensors, o->json);
    importance_close(&weights);
    free(tensors);
    free(types);
    gguf_close(source);
    return ok;
}
