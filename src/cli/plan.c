/* plan.c - `lagoon plan`: shows where everything would go, without loading anything.
 *
 * With --assume it plans for a machine that the user describes, and touches no GPU. */
#include "base/machine.h"
#include "base/numbers.h"
#include "cli/options/table.h"
#include "cli/suggest.h"
#include "engine/gpu_selection.h"
#include "server/plan_report.h"

#include <ctype.h>
#include <stdio.h>

/* Reads one item of --assume: NAME=MIB or NAME=shared, either with an optional @GB/s. */
static bool assume_part(plan_machine *machine, span part, error *err)
{
    span name = span_trim(span_take_until(&part, '=')), size = span_trim(span_take_until(&part, '@'));
    bool shared = span_is(size, "shared") && !span_is(name, "RAM");
    double mib = 0, gb_per_second = 0;
    bool is_device = name.size && isdigit((unsigned char)name.data[name.size - 1]); /* as ggml names them */
    if (!(is_device || span_is(name, "RAM")) || name.size >= sizeof machine->gpus[0].name ||
        (!shared && !parse_number(size, (limits){1, 1e9}, true, &mib, err)) ||
        (part.size && !parse_number(span_trim(part), (limits){1, 1e6}, false, &gb_per_second, err)))
        return fail(err, "--assume takes NAME=MIB or NAME=shared, each with @GB/s if you like, such as "
                         "CUDA0=24576@936,RAM=65536");
    if (span_is(name, "RAM")) {
        machine->free_memory = (size_t)mib * MIB;
        machine->read_rate = gb_per_second * 1e9;
        return true;
    }
    if (machine->gpu_count == MAX_GPUS)
        return fail(err, "--assume takes at most %d GPUs", MAX_GPUS);
    plan_gpu *added = &machine->gpus[machine->gpu_count++];
    *added = (plan_gpu){
        .free_memory = (size_t)mib * MIB, .shared = shared, .remote = span_starts_with(name, span_of("RPC"))};
    memcpy(added->name, name.data, name.size);
    added->read_rate = gb_per_second * 1e9;
    added->sizing = gpus_sizing_by_name(added->name);
    return true;
}

/* Keeps the GPUs that -dev and -sm none would on a real machine, in their order, and refuses what
 * they would. */
static bool narrow(plan_machine *machine, const gpu_choice *choice, error *err)
{
    plan_machine all = *machine;
    bool none = choice->names && strcmp(choice->names, "none") == 0;
    gpu_selection chosen = {0};
    for (; !choice->names && chosen.count < all.gpu_count; chosen.count++)
        chosen.indices[chosen.count] = chosen.count;
    for (span list = span_of(choice->names && !none ? choice->names : "");
         list.size && chosen.count < MAX_GPUS;) {
        span name = span_trim(span_take_until(&list, ','));
        int g = 0;
        while (g < all.gpu_count && !span_is(name, all.gpus[g].name))
            g++;
        if (g == all.gpu_count)
            return fail(err, "--device names %.*s, which --assume does not", SPAN_ARGS(name));
        if (!gpu_selection_add_named(&chosen, g, name, err))
            return false;
    }
    if (!gpu_selection_keep_main(&chosen, choice, err))
        return false;
    machine->gpu_count = chosen.count;
    for (int i = 0; i < chosen.count; i++)
        machine->gpus[i] = all.gpus[chosen.indices[i]];
    return true;
}

/* Builds the machine that the model is planned for, and the one that --device-draft chooses from. What the
 * user leaves out of RAM and cores is this machine's. */
static bool assume(plan_machine *machine, plan_machine *for_draft, const plan_options *o, error *err)
{
    int threads = o->engine.plan.threads;
    *machine =
        (plan_machine){.free_memory = machine_free_memory(), .cores = threads ? threads : machine_cores()};
    for (span list = span_of(o->assumed); list.size;)
        if (!assume_part(machine, span_take_until(&list, ','), err))
            return false;
    for (int g = 0; g < machine->gpu_count; g++)
        if (machine->gpus[g].shared)
            machine->gpus[g].free_memory = machine->free_memory;
    *for_draft = *machine;
    return narrow(machine, &o->engine.gpus, err) &&
           (narrow(for_draft, &(gpu_choice){o->engine.draft.devices}, err) ||
            fail(err, "--device-draft: %s", err->message));
}

static void print_table(const engine *e)
{
    const plan *p = engine_plan(e);
    const capacity *c = &p->capacity;
    printf("%s, %.1f GiB\nContext %d, KV %s/%s at %.1f KiB a token, steps of %d, %d threads\n\n",
           family_name(shape_family(&engine_model(e)->shape, engine_file(e))),
           in_gib(engine_file(e)->tensor_bytes), c->context, type_find(c->kv_types[KV_KEYS])->name,
           type_find(c->kv_types[KV_VALUES])->name, (double)plan_kv_bytes_per_token(e) / 1024, c->step_rows,
           c->threads);
    printf("%-9s %8s %8s %8s %8s %8s %8s %9s  %s\n", "MiB", "weights", "cache", "KV", "scratch", "planned",
           "free", "per token", "runs");
    for (int i = 0; i <= p->gpu_count; i++) {
        plan_row r = plan_row_at(e, i);
        printf("%-9s %8zu %8zu %8zu %8zu %8zu %8zu %9zu  %s\n", r.name, r.weights / MIB,
               r.share->cache_bytes / MIB, r.share->kv_bytes / MIB, r.share->scratch_bytes / MIB,
               r.planned / MIB, r.capacity / MIB, r.share->token_bytes / MIB,
               plan_duties(p, &engine_model(e)->shape, r.share).text);
    }
    printf("\n\"per token\" is the weights read for each generated token; attention also reads the KV in "
           "use.\n");
    /* A draft model on a GPU that the model does not use has no row in the table. */
    if (engine_draft(e) && engine_draft(e)->gpu < 0 && engine_draft(e)->gpu_bytes)
        printf("The draft model takes %zu MiB on %s, and \"planned\" includes its %zu MiB in RAM.\n",
               engine_draft(e)->gpu_bytes / MIB, engine_draft(e)->machine.gpus[0].name,
               engine_draft(e)->host_bytes / MIB);
    else if (engine_draft(e))
        printf("\"planned\" includes the draft model: %zu MiB on a GPU, and %zu MiB in RAM.\n",
               engine_draft(e)->gpu_bytes / MIB, engine_draft(e)->host_bytes / MIB);
    if (p->paged_bytes)
        printf("Up to %zu MiB of weights have no room in RAM, and are read from disk as they are used.\n",
               p->paged_bytes / MIB);
    else if (p->fits)
        printf("Estimate: at most %.0f tokens/s with an empty context, from those bytes and %s.\n",
               p->estimate.tokens_per_second,
               p->estimate.assumes_rates ? "typical bandwidths (--assume NAME=MIB@GB/s gives yours)"
                                         : "each memory's bandwidth");
    if (engine_advice(e)[0])
        printf("Note: %s.\n", engine_advice(e));
}

/* A plan that does not fit is still printed, and then fails with the planner's message. */
bool plan_main(const plan_options *o, error *err)
{
    plan_machine assumed, for_draft;
    if (o->assumed && !assume(&assumed, &for_draft, o, err))
        return false;
    if (!o->engine.path)
        return suggest_model(&o->engine.gpus, o->assumed ? &assumed : NULL, err);
    engine_options chosen = o->engine;
    chosen.draft.assumed = o->assumed && chosen.draft.devices ? &for_draft : NULL;
    chosen.always_measures = true;
    engine *e = engine_make_plan(&chosen, o->assumed ? &assumed : NULL, err);
    if (e && o->json)
        print_json_and_free(plan_to_json(e, err));
    else if (e)
        print_table(e);
    bool fits = e && engine_plan(e)->fits;
    engine_close(e);
    fflush(stdout);
    return fits;
}
