#include "plan/plan.h"

#include <stdarg.h>
#include <stdio.h>

__attribute__((format(printf, 2, 3))) static void add(duties_in_words *words, const char *format, ...)
{
    size_t used = strlen(words->text);
    used += (size_t)snprintf(words->text + used, sizeof words->text - used, "%s", used ? ", " : "");
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words->text + used, sizeof words->text - used, format, arguments);
    va_end(arguments);
}

duties_in_words plan_duties(const plan *p, const shape *s, const share *of)
{
    duties_in_words words = {""};
    bool is_host = of == &p->host;
    int on_host = 0, slots = 0, last = of->end_layer - 1;
    for (int l = is_host ? 0 : of->first_layer; l < (is_host ? s->layer_count : of->end_layer); l++)
        if (p->experts[l].home == EXPERTS_ON_HOST) {
            on_host++;
            slots = p->experts[l].slots;
        }
    if (is_host)
        add(&words, "embedding");
    if (of->borrows)
        add(&words, "%d experts of layer %d", s->experts - p->experts[of->first_layer - 1].slots,
            of->first_layer - 1);
    if (last >= of->first_layer)
        add(&words, "layers %d-%d", of->first_layer, last);
    if (last >= of->first_layer && p->experts[last].home == EXPERTS_DIVIDED)
        add(&words, "the last with %d experts", p->experts[last].slots);
    if (of->head)
        add(&words, "head");
    if (on_host)
        add(&words, is_host ? "experts of %d layers" : "%d layers' experts in RAM", on_host);
    if (on_host && !is_host && slots)
        add(&words, "%d of %d cached", slots, s->experts);
    if (on_host && !is_host && of->stream_rows <= p->capacity.step_rows)
        add(&words, "streamed from %d rows", of->stream_rows);
    if (!words.text[0])
        add(&words, "unused");
    return words;
}
