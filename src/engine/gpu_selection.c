/* gpu_selection.c - the defaults are llama.cpp's: RPC workers first, each card once, and an integrated GPU
 * only if there is no discrete one. A card that two back ends reach goes to the one that found it first. */
#include "engine/gpu_selection.h"

#include <string.h>

bool is_same_card(const found_gpu *a, const found_gpu *b)
{
    if (a->address[0] && b->address[0])
        return strcmp(a->address, b->address) == 0;
    /* Vulkan under WSL gives no address, and a name such as "Microsoft Direct3D12 (NVIDIA GeForce ...)". */
    if (a->gpu.backend == b->gpu.backend || a->planned.remote || b->planned.remote)
        return false;
    return strstr(a->description, b->description) || strstr(b->description, a->description);
}

static bool is_nvidia_through_vulkan(const found_gpu *d)
{
    return span_starts_with(span_of(d->planned.name), span_of("Vulkan")) && strstr(d->description, "NVIDIA");
}

static bool is_eligible(const found_gpu *d, bool hides_nvidia)
{
    return d->rank != GPU_IF_NAMED && !(hides_nvidia && is_nvidia_through_vulkan(d));
}

bool gpu_is_default(const gpu_survey *s, int index, bool hides_nvidia)
{
    const found_gpu *d = &s->all[index];
    for (int i = 0; i < s->count; i++) {
        const found_gpu *other = &s->all[i];
        if (i == index || !is_eligible(other, hides_nvidia))
            continue;
        if (is_same_card(d, other)) {
            if (i < index)
                return false;
        } else if (d->rank == GPU_INTEGRATED && other->rank == GPU_DISCRETE && !other->planned.remote) {
            return false;
        }
    }
    return is_eligible(d, hides_nvidia);
}

static void add(gpu_selection *chosen, int index)
{
    if (chosen->count < MAX_GPUS)
        chosen->indices[chosen->count++] = index;
}

bool gpu_selection_add_named(gpu_selection *chosen, int index, span name, error *err)
{
    for (int i = 0; i < chosen->count; i++)
        if (chosen->indices[i] == index)
            return fail(err, "--device names %.*s twice", SPAN_ARGS(name));
    add(chosen, index);
    return true;
}

static bool fail_for_name(const gpu_survey *s, span name, error *err)
{
    error_set(err, "there is no device '%.*s'; --device takes none", SPAN_ARGS(name));
    for (int i = 0; i < s->count; i++)
        error_set(err, "%s, %s", err->message, s->all[i].planned.name);
    bool is_cuda = span_starts_with(name, span_of("CUDA"));
    const char *cause = is_cuda ? s->cuda_obstacle.message : s->ggml_obstacle.message;
    return cause[0] && fail(err, "%s; %s", err->message, cause);
}

static bool select_named(const gpu_survey *s, span name, gpu_selection *chosen, error *err)
{
    int index = 0;
    while (index < s->count && !span_is(name, s->all[index].planned.name))
        index++;
    if (index == s->count)
        return fail_for_name(s, name, err);
    return gpu_selection_add_named(chosen, index, name, err);
}

static void select_defaults(const gpu_survey *s, bool remote, bool hides_nvidia, gpu_selection *chosen)
{
    for (int i = 0; i < s->count; i++)
        if (s->all[i].planned.remote == remote && gpu_is_default(s, i, hides_nvidia))
            add(chosen, i);
}

bool gpu_select(const gpu_survey *s, const gpu_choice *choice, bool hides_nvidia, gpu_selection *chosen,
                error *err)
{
    chosen->count = 0;
    if (choice->names) {
        for (span list = span_of(choice->names); list.size;)
            if (!select_named(s, span_trim(span_take_until(&list, ',')), chosen, err))
                return false;
    } else {
        select_defaults(s, true, hides_nvidia, chosen);
        select_defaults(s, false, hides_nvidia, chosen);
    }
    return gpu_selection_keep_main(chosen, choice, err);
}

bool gpu_selection_keep_main(gpu_selection *chosen, const gpu_choice *choice, error *err)
{
    if (!choice->only_one || !chosen->count)
        return true;
    if (choice->main >= chosen->count)
        return fail(err, "--main-gpu is %d, but the last GPU is %d", choice->main, chosen->count - 1);
    *chosen = (gpu_selection){1, {chosen->indices[choice->main]}};
    return true;
}
