/* words.c - a plan in words, for the log and for `lagoon plan`. Pure functions, declared in plan.h. */
#include "base/numbers.h"
#include "plan/plan.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>

/* Appends an item to a list that is separated by commas. */
__attribute__((format(printf, 2, 3))) static void add(plan_words *words, const char *format, ...)
{
    size_t used = strlen(words->text);
    used += (size_t)snprintf(words->text + used, sizeof words->text - used, "%s", used ? ", " : "");
    assert(used < sizeof words->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words->text + used, sizeof words->text - used, format, arguments);
    va_end(arguments);
}

plan_words plan_duties(const plan *p, const shape *s, const share *of)
{
    plan_words words = {""};
    bool is_host = of == &p->host;
    int on_host = 0, frames = 0, lent = 0, last = of->end_layer - 1;
    int end = is_host ? s->layer_count : of->end_layer; /* the host has the experts of every GPU's layers */
    for (int l = of->first_layer; l < end; l++)
        if (p->experts[l].home == EXPERTS_ON_HOST) {
            on_host++;
            frames = p->experts[l].frames;
            lent = p->experts[l].lent;
        }
    if (is_host)
        add(&words, "embedding");
    if (of->continues_divided)
        add(&words, "%d experts of layer %d", s->experts - p->experts[of->first_layer - 1].frames,
            of->first_layer - 1);
    if (last >= of->first_layer)
        add(&words, "layers %d-%d", of->first_layer, last);
    if (last >= of->first_layer && p->experts[last].home == EXPERTS_DIVIDED)
        add(&words, "the last with %d experts", p->experts[last].frames);
    if (of->head)
        add(&words, "head");
    if (on_host)
        add(&words, is_host ? "experts of %d layers" : "%d layers' experts in RAM", on_host);
    if (on_host && !is_host && lent)
        add(&words, "%d of %d cached (%d at full context)", frames + lent, s->experts, frames);
    else if (on_host && !is_host && frames)
        add(&words, "%d of %d cached", frames, s->experts);
    if (on_host && !is_host && of->stream_rows <= p->capacity.step_rows)
        add(&words, "streamed from %d rows", of->stream_rows);
    if (!words.text[0])
        add(&words, "unused");
    return words;
}

plan_words plan_advice(const plan *p, const model *m, const kernels *k, const plan_request *request,
                       const plan_machine *machine)
{
    plan_words gains = {""}, words = {""};
    plan_request narrower = *request;
    plan other;
    narrower.kv_types[KV_KEYS] = narrower.kv_types[KV_VALUES] = TYPE_Q8_0;
    if (request->kv_types[KV_KEYS] != TYPE_F16 || request->kv_types[KV_VALUES] != TYPE_F16 ||
        !plan_uses_gpu(p) || !p->fits || !plan_make(&other, m, k, &narrower, machine, &(error){0}))
        return words;
    /* Worth saying are a quarter more context, half a GiB less paging, and 15% more speed. */
    if (other.capacity.context >= p->capacity.context / 4 * 5)
        add(&gains, "a context of %d", other.capacity.context);
    if (other.paged_bytes + GIB / 2 <= p->paged_bytes)
        add(&gains, "%zu MiB less read from disk", (p->paged_bytes - other.paged_bytes) / MIB);
    if (plan_is_hybrid(p) && !plan_is_hybrid(&other))
        add(&gains, "every expert on the GPU");
    else if (other.estimate.tokens_per_second > 1.15 * p->estimate.tokens_per_second)
        add(&gains, "faster decoding");
    if (gains.text[0])
        add(&words, "-ctk q8_0 -ctv q8_0 would give %.150s", gains.text);
    return words;
}
