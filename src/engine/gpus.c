/* gpus.c - surveying the back ends, checking the chosen devices, and saying what was left out.
 *
 * ggml is asked only if it may have something to add. Its survey starts every Vulkan driver on the machine,
 * which a machine with one NVIDIA card should neither wait for nor depend on. */
#include "engine/gpus.h"

#include "base/machine.h"
#include "base/numbers.h"
#include "engine/gpu_selection.h"
#include "engine/unused_gpu.h"

#include <stdlib.h>

static const backend *const BACKENDS[] = {&CUDA_BACKEND, &GGML_BACKEND};

void gpus_print_versions(FILE *to)
{
    for (int i = 0; i < COUNT_OF(BACKENDS); i++)
        fprintf(to, "%s: %s\n", BACKENDS[i]->name, BACKENDS[i]->version ? BACKENDS[i]->version() : "none");
}

const gpu_sizing *gpus_sizing_by_name(const char *name)
{
    return span_starts_with(span_of(name), span_of("CUDA")) ? &CUDA_SIZING : &GGML_SIZING;
}

/* What the back ends have found, beside what is plugged in. */
typedef struct {
    gpu_survey found;
    bool has_asked_ggml, hides_nvidia;
    int plugged_count;
    pci_gpu plugged[MOST_FOUND];
} inventory;

/* ggml also calls its first NVIDIA card CUDA0. Beside ours, that one is ggml-CUDA0. */
static void make_names_distinct(gpu_survey *s)
{
    for (found_gpu *d = s->all; d < s->all + s->count; d++)
        for (const found_gpu *other = s->all; other < d; other++)
            if (strcmp(other->planned.name, d->planned.name) == 0) {
                plan_gpu taken = other->planned;
                snprintf(d->planned.name, sizeof d->planned.name, "%.8s-%.20s", d->gpu.backend->name,
                         taken.name);
            }
}

static bool ask_ggml(inventory *v, error *err)
{
    if (v->has_asked_ggml)
        return true;
    v->has_asked_ggml = true;
    if (!GGML_BACKEND.find) {
        error_set(&v->found.ggml_obstacle, "this build has no ggml; build with `make GGML=fetch`");
        return !v->found.workers || fail(err, "--rpc needs ggml, and %s", v->found.ggml_obstacle.message);
    }
    bool ok = GGML_BACKEND.find(&v->found, err);
    make_names_distinct(&v->found);
    return ok;
}

/* Whether our own back end has found all that the user asks for: the devices named, or else every GPU. */
static bool has_found_enough(const inventory *v, const gpu_choice *choice)
{
    if (choice->workers)
        return false;
    if (choice->names)
        return gpu_select(&v->found, choice, v->hides_nvidia, &(gpu_selection){0}, &(error){0});
    for (int i = 0; i < v->plugged_count; i++)
        if (!gpu_is_accounted_for(&v->plugged[i], &v->found))
            return false;
    return v->found.count > 0 && !v->found.has_unusable_card;
}

/* The caller frees it. */
static inventory *take_inventory(const gpu_choice *choice, bool is_complete, error *err)
{
    inventory *v = calloc(1, sizeof *v);
    if (!v) {
        error_set(err, "not enough memory to list the devices");
        return NULL;
    }
    v->found.workers = choice->workers;
    v->hides_nvidia = getenv("CUDA_VISIBLE_DEVICES") != NULL;
    v->plugged_count = pci_list_gpus(machine_sysfs(), v->plugged, MOST_FOUND);
    if (!CUDA_BACKEND.find)
        error_set(&v->found.cuda_obstacle, "this build has no CUDA kernels; build with `make NVCC=fetch`");
    bool ok = !CUDA_BACKEND.find || CUDA_BACKEND.find(&v->found, err);
    if (ok && (is_complete || !has_found_enough(v, choice)))
        ok = ask_ggml(v, err);
    if (ok)
        return v;
    free(v);
    return NULL;
}

/* Warns of each GPU that is plugged in and out of reach. Returns whether one was NVIDIA's, whose warning then
 * gave the survey's obstacle. */
static bool warn_of_unused(const inventory *v)
{
    bool has_warned_of_nvidia = false;
    for (const pci_gpu *plugged = v->plugged; plugged < v->plugged + v->plugged_count; plugged++) {
        error why;
        if (!unused_gpu_explain(plugged, &v->found, &why))
            continue;
        log_warning("%s", why.message);
        has_warned_of_nvidia |= plugged->vendor == VENDOR_NVIDIA;
    }
    return has_warned_of_nvidia;
}

/* The same card through ggml, unless that is chosen too; else -1. */
static int find_substitute(inventory *v, const gpu_selection *chosen, int failed)
{
    ask_ggml(v, &(error){0});
    int index = failed + 1;
    while (index < v->found.count && !is_same_card(&v->found.all[failed], &v->found.all[index]))
        index++;
    for (int i = 0; i < chosen->count; i++)
        if (chosen->indices[i] == index)
            return -1;
    return index < v->found.count ? index : -1;
}

/* Runs each chosen device's self-check. One that fails is replaced, or else dropped. */
static void check_chosen(inventory *v, gpu_selection *chosen, const gpu_workload *work)
{
    gpu_selection kept = {0};
    for (int i = 0; i < chosen->count; i++) {
        int index = chosen->indices[i];
        const found_gpu *d = &v->found.all[index];
        const backend *b = d->gpu.backend;
        error cause;
        if (b->check && !b->check(d->gpu.handle, work->models, work->count, work->kv_types, &cause)) {
            error_set(&v->found.cuda_obstacle, "%s failed its self-check", d->planned.name);
            index = find_substitute(v, chosen, index);
            const char *others = kept.count > 0 || i + 1 < chosen->count ? "the other devices" : "the CPU";
            log_warning("a self-check failed on %s. Its work goes to %s instead. Please report this, with "
                        "the output of `lagoon check-gpu`",
                        cause.message, index >= 0 ? v->found.all[index].planned.name : others);
        }
        if (index >= 0)
            kept.indices[kept.count++] = index;
    }
    *chosen = kept;
}

/* Why there may be no GPU. Each back end's obstacle counts only if its kind of GPU may be there. */
static const char *likely_obstacle(const inventory *v)
{
    bool has_nvidia = false, has_other = false;
    for (int i = 0; i < v->plugged_count; i++) {
        has_nvidia |= v->plugged[i].vendor == VENDOR_NVIDIA;
        has_other |= v->plugged[i].vendor != VENDOR_NVIDIA;
    }
    return has_other && !has_nvidia ? v->found.ggml_obstacle.message : v->found.cuda_obstacle.message;
}

bool gpus_find(const gpu_choice *choice, const gpu_workload *work, plan_machine *machine, gpu *gpus,
               error *why_none, error *err)
{
    machine->gpu_count = 0;
    if (choice->names && strcmp(choice->names, "none") == 0)
        return true;
    inventory *v = take_inventory(choice, false, err);
    gpu_selection chosen;
    if (!v || !gpu_select(&v->found, choice, v->hides_nvidia, &chosen, err)) {
        free(v);
        return false;
    }
    if (!choice->names && !warn_of_unused(v) && v->found.has_unusable_card)
        log_warning("%s", v->found.cuda_obstacle.message);
    if (work)
        check_chosen(v, &chosen, work);

    machine->gpu_count = chosen.count;
    for (int i = 0; i < chosen.count; i++) {
        machine->gpus[i] = v->found.all[chosen.indices[i]].planned;
        gpus[i] = v->found.all[chosen.indices[i]].gpu;
    }
    const char *obstacle = likely_obstacle(v);
    error_set(why_none, "%s", obstacle[0] ? obstacle : "no GPU was found");
    free(v);
    return true;
}

static void print_device(FILE *to, const char *before, const found_gpu *d, const char *after)
{
    fprintf(to, "%s%s: %s (%zu MiB, %zu MiB free)%s\n", before, d->planned.name, d->description,
            d->total_memory / MIB, d->planned.free_memory / MIB, after);
}

bool gpus_print(const gpu_choice *choice, FILE *to, error *err)
{
    inventory *v = take_inventory(choice, true, err);
    if (!v)
        return false;
    fprintf(to, "Available devices:\n");
    for (int i = 0; i < v->found.count; i++)
        print_device(to, "  ", &v->found.all[i],
                     gpu_is_default(&v->found, i, v->hides_nvidia) ? "" : ", used only if named");
    if (likely_obstacle(v)[0])
        fprintf(to, "Note: %s.\n", likely_obstacle(v));
    fflush(to);
    warn_of_unused(v);
    free(v);
    return true;
}

bool gpus_report(const gpu_choice *choice, FILE *to, error *err)
{
    inventory *v = take_inventory(choice, false, err);
    gpu_selection chosen = {0};
    bool ok = v && gpu_select(&v->found, choice, v->hides_nvidia, &chosen, err);
    int reported = 0;
    for (int i = 0; ok && i < chosen.count; i++) {
        const found_gpu *d = &v->found.all[chosen.indices[i]];
        print_device(to, "\n", d, "");
        if (!d->gpu.backend->report) {
            fprintf(to, "It runs %s's kernels, and this checks only our own.\n", d->gpu.backend->name);
            continue;
        }
        ok = d->gpu.backend->report(d->gpu.handle, to, err);
        reported++;
    }
    if (ok && !reported) {
        const char *obstacle = v->found.cuda_obstacle.message;
        ok = fail(err, "there is no card to check: %s", obstacle[0] ? obstacle : "no NVIDIA card was chosen");
    }
    free(v);
    return ok;
}
