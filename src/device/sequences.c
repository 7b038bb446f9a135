#include "device/sequences.h"

#include "base/numbers.h"

#include <assert.h>
#include <stdlib.h>

bool sequences_open(sequences *t, const shape *s, const capacity *c, error *err)
{
    *t = (sequences){.shape = s, .capacity = *c, .counts = footprint_pages(s, c)};
    t->all = calloc((size_t)c->sequences, sizeof *t->all);
    t->taken = calloc((size_t)t->counts.global, sizeof *t->taken);
    bool ok = t->all && t->taken;
    for (int i = 0; ok && i < c->sequences; i++) {
        t->all[i].pages = calloc((size_t)t->counts.global, sizeof(int));
        ok = t->all[i].pages != NULL;
    }
    return ok || fail(err, "not enough memory for a context of %d tokens", c->context);
}

void sequences_close(sequences *t)
{
    for (int i = 0; t->all && i < t->capacity.sequences; i++)
        free(t->all[i].pages);
    free(t->all);
    free(t->taken);
}

static bool check_rows(const sequences *t, const step_row *rows, int count, error *err)
{
    const capacity *limits = &t->capacity;
    if (count > limits->step_rows)
        return fail(err, "a step of %d rows is longer than the planned %d", count, limits->step_rows);
    if (count > limits->context - t->tokens)
        return fail(err, "the context of %d tokens is full", limits->context);
    for (int i = 0; i < count; i++) {
        const step_row *r = &rows[i];
        if (r->token < 0 || r->token >= t->shape->vocabulary)
            return fail(err, "token %d is outside the vocabulary of %d", r->token, t->shape->vocabulary);
        if (r->sequence < 0 || r->sequence >= limits->sequences)
            return fail(err, "there is no sequence %d", r->sequence);
        bool continues = i > 0 && r[-1].sequence == r->sequence;
        for (int earlier = 0; !continues && earlier < i; earlier++)
            if (rows[earlier].sequence == r->sequence)
                return fail(err, "the rows of sequence %d are not adjacent", r->sequence);
        if (r->position != (continues ? r[-1].position + 1 : t->all[r->sequence].length))
            return fail(err, "position %d does not continue sequence %d", r->position, r->sequence);
    }
    return true;
}

/* ggml attends to everything between a sequence's lowest and highest page, so sequences are kept apart: a
 * new run starts halfway along the longest gap, which leaves the run before it room to grow. */
static int take_page(sequences *t, int previous)
{
    int page = t->is_packed ? 0 : previous + 1;
    while (t->is_packed && t->taken[page])
        page++;
    if (page == t->counts.global || t->taken[page])
        for (int end = 1, gap = 0, longest = 0; end <= t->counts.global; end++) {
            gap = t->taken[end - 1] ? 0 : gap + 1;
            if (gap > longest) {
                longest = gap;
                page = gap == end ? 0 : end - divide_up(gap, 2);
            }
        }
    assert(page < t->counts.global &&
           !t->taken[page]); /* the context has room, and so there is a free page */
    t->taken[page] = true;
    return page;
}

static void append(sequences *t, sequence_pages *s)
{
    int index = s->length / KV_PAGE;
    if (s->length % KV_PAGE == 0)
        s->pages[index] = take_page(t, index ? s->pages[index - 1] : -1);
    s->oldest = max_int(s->oldest, (index - t->counts.ring + 1) * KV_PAGE);
    s->length++;
    t->tokens++;
}

bool sequences_extend(sequences *t, const step_row *rows, int count, error *err)
{
    if (!check_rows(t, rows, count, err))
        return false;
    for (int i = 0; i < count; i++)
        append(t, &t->all[rows[i].sequence]);
    return true;
}

int sequences_window_start(const sequences *t, int length)
{
    return max_int(length - t->shape->window + 1, 0) / KV_PAGE;
}

int sequences_global_end(const sequences *t)
{
    int end = t->counts.global;
    while (end > 0 && !t->taken[end - 1])
        end--;
    return end;
}

int sequences_reach(const sequences *t, int index, int length)
{
    length = min_int(length, t->all[index].length);
    bool forgotten =
        shape_sliding_layers(t->shape) && sequences_window_start(t, length) * KV_PAGE < t->all[index].oldest;
    return forgotten ? 0 : length;
}

static void shorten(sequences *t, sequence_pages *s, int length)
{
    assert(length >= 0 && length <= s->length);
    for (int page = divide_up(length, KV_PAGE); page < divide_up(s->length, KV_PAGE); page++)
        t->taken[s->pages[page]] = false;
    t->tokens -= s->length - length;
    s->length = length;
    s->oldest = length ? s->oldest : 0;
}

void sequences_resume(sequences *t, int index, int kept, int length)
{
    sequence_pages *s = &t->all[index];
    shorten(t, s, kept * KV_PAGE);
    while (s->length < length)
        append(t, s);
    s->oldest = sequences_window_start(t, length) * KV_PAGE;
}

int sequences_rewind(sequences *t, int index, int length)
{
    shorten(t, &t->all[index], sequences_reach(t, index, length));
    return t->all[index].length;
}
