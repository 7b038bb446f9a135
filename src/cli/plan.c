/* Shows where everything would go, without loading anything. */
#include "base/machine.h"
#include "base/numbers.h"
#include "cli/option_table.h"

#include <stdio.h>

static bool assume_part(plan_machine *machine, span part, error *err)
{
    span name = span_trim(span_take_until(&part, '=')), size = span_trim(part);
    bool shared = span_is(size, "shared") && !span_is(name, "RAM");
    double mib = 0;
    if (!name.size || name.size >= sizeof machine->gpus[0].name ||
        (!shared && !parse_number(size, (limits){1, 1e9}, true, &mib, err)))
        return fail(err, "--assume takes NAME=MIB or NAME=shared, such as CUDA0=24576,RAM=65536");
    if (span_is(name, "RAM")) {
        machine->free_memory = (size_t)mib * MIB;
        return true;
    }
    if (machine->gpu_count == MAX_GPUS)
        return fail(err, "--assume takes at most %d GPUs", MAX_GPUS);
    plan_gpu *added = &machine->gpus[machine->gpu_count++];
    *added = (plan_gpu){
        .free_memory = (size_t)mib * MIB, .shared = shared, .remote = span_starts_with(name, span_of("RPC"))};
    memcpy(added->name, name.data, name.size);
    return true;
}

/* Keeps the GPUs that -dev and -sm none would, in their order. */
static bool narrow(plan_machine *machine, const gpu_choice *choice, error *err)
{
    plan_machine all = *machine;
    bool none = choice->names && strcmp(choice->names, "none") == 0;
    machine->gpu_count = choice->names ? 0 : all.gpu_count;
    for (span list = span_of(choice->names && !none ? choice->names : "");
         list.size && machine->gpu_count < MAX_GPUS;) {
        span name = span_trim(span_take_until(&list, ','));
        int g = 0;
        while (g < all.gpu_count && !span_is(name, all.gpus[g].name))
            g++;
        if (g == all.gpu_count)
            return fail(err, "--device names %.*s, which --assume does not", SPAN_ARGS(name));
        machine->gpus[machine->gpu_count++] = all.gpus[g];
    }
    if (choice->only_one && machine->gpu_count) {
        machine->gpus[0] = machine->gpus[min_int(choice->main, machine->gpu_count - 1)];
        machine->gpu_count = 1;
    }
    return true;
}

static bool assume(plan_machine *machine, const options *o, error *err)
{
    int threads = o->chat.engine.plan.threads;
    *machine =
        (plan_machine){.free_memory = machine_free_memory(), .cores = threads ? threads : machine_cores()};
    for (span list = span_of(o->plan.assumed); list.size;)
        if (!assume_part(machine, span_take_until(&list, ','), err))
            return false;
    for (int g = 0; g < machine->gpu_count; g++)
        if (machine->gpus[g].shared)
            machine->gpus[g].free_memory = machine->free_memory;
    return narrow(machine, &o->chat.engine.gpus, err);
}

typedef struct {
    const char *name;
    const share *share;
    size_t weights, planned, draft, capacity;
} row;

/* The GPUs, and then the host, whose weights count only as far as they stay in memory. */
static row row_at(const engine *e, int index)
{
    const plan *p = &e->plan;
    bool is_host = index == p->gpu_count;
    const share *s = is_host ? &p->host : &p->gpus[index];
    size_t paged = is_host ? p->paged_bytes : 0;
    size_t draft = !e->draft ? 0 : is_host ? e->draft->host_bytes : index == e->draft->gpu ? e->draft->gpu_bytes : 0;
    return (row){is_host ? "RAM" : e->machine.gpus[index].name, s, s->weight_bytes - paged,
                 share_bytes(s) - paged + (is_host ? HOST_OVERHEAD : 0) + draft, draft, s->capacity + draft};
}

static size_t kv_bytes_per_token(const engine *e)
{
    const shape *s = &e->model.shape;
    return footprint_head_bytes(&e->plan.capacity) * (size_t)s->kv_heads *
           (size_t)(s->layer_count - shape_sliding_layers(s));
}

static void print_json(const engine *e, const error *refusal)
{
    const plan *p = &e->plan;
    json_object *all = json_object_new_object();
    json_put(all, "fits", json_object_new_boolean(p->fits));
    if (!p->fits)
        json_put_string(all, "error", refusal->message);
    json_put_integer(all, "n_ctx", p->capacity.context);
    json_put_integer(all, "n_ubatch", p->capacity.step_rows);
    json_put_integer(all, "n_parallel", p->capacity.sequences);
    json_put_integer(all, "n_threads", p->capacity.threads);
    json_put_integer(all, "kv_bytes_per_token", (int64_t)kv_bytes_per_token(e));
    json_put_integer(all, "paged_bytes", (int64_t)p->paged_bytes);
    json_object *list = json_put(all, "devices", json_object_new_array());
    for (int i = 0; i <= p->gpu_count; i++) {
        row r = row_at(e, i);
        json_object *entry = json_push(list, json_object_new_object());
        json_put_string(entry, "name", r.name);
        json_put_integer(entry, "capacity_bytes", (int64_t)r.capacity);
        json_put_integer(entry, "planned_bytes", (int64_t)r.planned);
        json_put_integer(entry, "weight_bytes", (int64_t)r.weights);
        json_put_integer(entry, "kv_bytes", (int64_t)r.share->kv_bytes);
        json_put_integer(entry, "scratch_bytes", (int64_t)r.share->scratch_bytes);
        json_put_integer(entry, "expert_cache_bytes", (int64_t)r.share->cache_bytes);
        json_put_integer(entry, "draft_bytes", (int64_t)r.draft);
        json_put_integer(entry, "bytes_read_per_token", (int64_t)r.share->token_bytes);
        json_put_string(entry, "runs", plan_duties(p, &e->model.shape, r.share).text);
    }
    print_json_and_free(all);
}

static void print_table(const engine *e)
{
    const plan *p = &e->plan;
    const capacity *c = &p->capacity;
    printf("%s, %.1f GiB\nContext %d, KV %s/%s at %.1f KiB a token, steps of %d, %d threads\n\n",
           family_name(shape_family(&e->model.shape, e->file)), in_gib(e->file->tensor_bytes), c->context,
           type_find(c->kv_types[KV_KEYS])->name, type_find(c->kv_types[KV_VALUES])->name,
           (double)kv_bytes_per_token(e) / 1024, c->step_rows, c->threads);
    printf("%-9s %8s %8s %8s %8s %8s %8s %9s  %s\n", "MiB", "weights", "cache", "KV", "scratch", "planned",
           "free", "per token", "runs");
    for (int i = 0; i <= p->gpu_count; i++) {
        row r = row_at(e, i);
        printf("%-9s %8zu %8zu %8zu %8zu %8zu %8zu %9zu  %s\n", r.name, r.weights / MIB,
               r.share->cache_bytes / MIB, r.share->kv_bytes / MIB, r.share->scratch_bytes / MIB,
               r.planned / MIB, r.capacity / MIB, r.share->token_bytes / MIB,
               plan_duties(p, &e->model.shape, r.share).text);
    }
    printf("\n\"per token\" is the weights read for each generated token; attention also reads the KV in "
           "use.\n");
    if (e->draft)
        printf("\"planned\" includes the draft model: %zu MiB on a GPU, and %zu MiB in RAM.\n", e->draft->gpu_bytes / MIB, e->draft->host_bytes / MIB);
    if (p->paged_bytes)
        printf("Up to %zu MiB of weights have no room in RAM, and are read from disk as they are used.\n",
               p->paged_bytes / MIB);
}

bool plan_main(const options *o, error *err)
{
    plan_machine assumed;
    if (o->plan.assumed && !assume(&assumed, o, err))
        return false;
    engine *e = engine_plan(&o->chat.engine, o->plan.assumed ? &assumed : NULL, err);
    if (e && o->json)
        print_json(e, err);
    else if (e)
        print_table(e);
    bool fits = e && e->plan.fits;
    engine_close(e);
    fflush(stdout);
    return fits;
}
