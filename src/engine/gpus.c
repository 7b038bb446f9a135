/* The defaults are llama.cpp's: workers first, each GPU once, and an integrated one only if there is no
 * other. A card that two back ends reach goes to the earlier in the table. */
#include "engine/gpus.h"

#include "base/machine.h"
#include "base/numbers.h"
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

typedef struct {
    gpu_survey found;
    enum { UNCHECKED, PASSED, FAILED } checks[MOST_FOUND];
} candidates;

static bool is_same_card(const found_gpu *a, const found_gpu *b)
{
    return a->address[0] && strcmp(a->address, b->address) == 0;
}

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

static candidates *survey(const gpu_choice *choice, error *err)
{
    candidates *c = calloc(1, sizeof *c);
    bool ok = c || fail(err, "not enough memory to list the devices");
    if (ok && choice->workers && !GGML_BACKEND.find)
        ok = fail(err, "--rpc needs ggml; build with `make GGML=PREFIX`, as docs/gpus.md describes");
    for (int i = 0; ok && i < COUNT_OF(BACKENDS); i++) {
        c->found.workers = choice->workers;
        ok = !BACKENDS[i]->find || BACKENDS[i]->find(&c->found, err);
    }
    if (!ok) {
        free(c);
        return NULL;
    }
    if (!CUDA_BACKEND.find && !GGML_BACKEND.find)
        error_set(&c->found.obstacle, "this build has no GPU support; see docs/gpus.md");
    make_names_distinct(&c->found);
    return c;
}

/* Warns of each GPU that is plugged in and out of reach. Returns whether one was NVIDIA's, whose warning then
 * gave the survey's obstacle. */
static bool warn_of_unused(const gpu_survey *s)
{
    pci_gpu plugged[MOST_FOUND];
    gpu_support support = {s, CUDA_BACKEND.find != NULL, GGML_BACKEND.find != NULL};
    bool has_warned_of_nvidia = false;
    for (int i = 0, count = pci_list_gpus(machine_sysfs(), plugged, MOST_FOUND); i < count; i++) {
        error why;
        if (!unused_gpu_explain(&plugged[i], support, &why))
            continue;
        log_warning("%s", why.message);
        has_warned_of_nvidia |= plugged[i].vendor == VENDOR_NVIDIA;
    }
    return has_warned_of_nvidia;
}

static bool is_default(const candidates *c, int index)
{
    const found_gpu *d = &c->found.all[index];
    for (int i = 0; i < c->found.count; i++) {
        const found_gpu *other = &c->found.all[i];
        if (c->checks[i] == FAILED)
            continue;
        if ((i < index && is_same_card(d, other)) ||
            (d->rank == GPU_INTEGRATED && other->rank == GPU_DISCRETE && !other->planned.remote &&
             !is_same_card(d, other)))
            return false;
    }
    return d->rank != GPU_IF_NAMED && c->checks[index] != FAILED;
}

typedef struct {
    int count, indices[MAX_GPUS];
} selection;

/* The device itself, or else the same card through a later back end; -1 if there is none. */
static int first_that_has_not_failed(const candidates *c, int index)
{
    for (int i = index; i < c->found.count; i++)
        if (c->checks[i] != FAILED && (i == index || is_same_card(&c->found.all[index], &c->found.all[i])))
            return i;
    return -1;
}

static bool select_named(const candidates *c, span name, selection *chosen, error *err)
{
    const gpu_survey *s = &c->found;
    int index = 0;
    while (index < s->count && !span_is(name, s->all[index].planned.name))
        index++;
    if (index == s->count) {
        error_set(err, "there is no device '%.*s'; --device takes none", SPAN_ARGS(name));
        for (int i = 0; i < s->count; i++)
            error_set(err, "%s, %s", err->message, s->all[i].planned.name);
        bool explains = s->obstacle.message[0] && (!s->count || span_starts_with(name, span_of("CUDA")));
        return explains && fail(err, "%s; %s", err->message, s->obstacle.message);
    }
    index = first_that_has_not_failed(c, index);
    for (int i = 0; i < chosen->count; i++)
        if (chosen->indices[i] == index)
            return fail(err, "--device names %.*s twice", SPAN_ARGS(name));
    if (index >= 0 && chosen->count < MAX_GPUS)
        chosen->indices[chosen->count++] = index;
    return true;
}

static bool select_devices(const candidates *c, const gpu_choice *choice, selection *chosen, error *err)
{
    chosen->count = 0;
    for (span list = span_of(choice->names ? choice->names : ""); list.size;)
        if (!select_named(c, span_trim(span_take_until(&list, ',')), chosen, err))
            return false;
    for (int remote = 1; remote >= 0 && !choice->names; remote--)
        for (int i = 0; i < c->found.count && chosen->count < MAX_GPUS; i++)
            if (c->found.all[i].planned.remote == remote && is_default(c, i))
                chosen->indices[chosen->count++] = i;
    if (!choice->only_one || !chosen->count)
        return true;
    if (choice->main >= chosen->count)
        return fail(err, "--main-gpu is %d, but the last GPU is %d", choice->main, chosen->count - 1);
    *chosen = (selection){1, {chosen->indices[choice->main]}};
    return true;
}

static bool all_pass(candidates *c, const selection *chosen, bool only_one, const gpu_workload *work)
{
    for (const int *i = chosen->indices; i < chosen->indices + chosen->count; i++) {
        const found_gpu *d = &c->found.all[*i];
        const backend *b = d->gpu.backend;
        error cause;
        if (c->checks[*i] == UNCHECKED && b->check &&
            !b->check(d->gpu.handle, work->models, work->count, work->kv_types, &cause)) {
            c->checks[*i] = FAILED;
            int other = first_that_has_not_failed(c, *i);
            log_warning("a self-check failed on %s. Its work goes to %s instead. Please report this, with "
                        "the output of `lagoon check-gpu`",
                        cause.message,
                        other >= 0          ? c->found.all[other].planned.name
                        : chosen->count > 1 ? "the other devices"
                        : only_one          ? "the GPU that then has its number, or else the CPU"
                                            : "the CPU");
            error_set(&c->found.obstacle, "%s failed its self-check", d->planned.name);
            return false;
        }
        c->checks[*i] = PASSED;
    }
    return true;
}

bool gpus_find(const gpu_choice *choice, const gpu_workload *work, plan_machine *machine, gpu *gpus,
               error *why_none, error *err)
{
    machine->gpu_count = 0;
    if (choice->names && strcmp(choice->names, "none") == 0)
        return true;
    candidates *c = survey(choice, err);
    selection chosen;
    bool ok = c != NULL;
    while (ok && (ok = select_devices(c, choice, &chosen, err)) && work &&
           !all_pass(c, &chosen, choice->only_one, work))
        continue;
    for (; ok && machine->gpu_count < chosen.count; machine->gpu_count++) {
        const found_gpu *d = &c->found.all[chosen.indices[machine->gpu_count]];
        machine->gpus[machine->gpu_count] = d->planned;
        gpus[machine->gpu_count] = d->gpu;
    }
    if (ok && !choice->names && !warn_of_unused(&c->found) && c->found.has_unusable_card)
        log_warning("%s", c->found.obstacle.message);
    if (ok)
        error_set(why_none, "%s",
                  c->found.obstacle.message[0] ? c->found.obstacle.message : "no GPU was found");
    free(c);
    return ok;
}

bool gpus_print(const gpu_choice *choice, FILE *to, error *err)
{
    candidates *c = survey(choice, err);
    if (!c)
        return false;
    fprintf(to, "Available devices:\n");
    for (int i = 0; i < c->found.count; i++) {
        const found_gpu *d = &c->found.all[i];
        fprintf(to, "  %s: %s (%zu MiB, %zu MiB free)%s\n", d->planned.name, d->description,
                d->total_memory / MIB, d->planned.free_memory / MIB,
                is_default(c, i) ? "" : ", used only if named");
    }
    if (c->found.obstacle.message[0])
        fprintf(to, "Note: %s.\n", c->found.obstacle.message);
    fflush(to);
    warn_of_unused(&c->found);
    free(c);
    return true;
}

bool gpus_report(const gpu_choice *choice, FILE *to, error *err)
{
    candidates *c = survey(choice, err);
    selection chosen = {0};
    bool ok = c && select_devices(c, choice, &chosen, err);
    int reported = 0;
    for (int i = 0; ok && i < chosen.count; i++) {
        const found_gpu *d = &c->found.all[chosen.indices[i]];
        fprintf(to, "\n%s: %s (%zu MiB, %zu MiB free)\n", d->planned.name, d->description,
                d->total_memory / MIB, d->planned.free_memory / MIB);
        if (!d->gpu.backend->report) {
            fprintf(to, "It runs %s's kernels, and this checks only our own.\n", d->gpu.backend->name);
            continue;
        }
        ok = d->gpu.backend->report(d->gpu.handle, to, err);
        reported++;
    }
    if (ok && !reported)
        ok = fail(err, "there is no card to check: %s",
                  c->found.obstacle.message[0] ? c->found.obstacle.message
                  : CUDA_BACKEND.find          ? "no NVIDIA card was chosen"
                                      : "this build has no CUDA kernels; build with `make NVCC=fetch`");
    free(c);
    return ok;
}
