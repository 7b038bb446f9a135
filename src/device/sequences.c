/* sequences.c - hands out global pages as sequences grow, and tracks how far back each one's rings reach.
 *
 * There are always enough pages for a context that has room, because footprint_pages allows for every
 * sequence to end in a partly used one. */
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
        bool continues = i > 0 && rows[i - 1].sequence == r->sequence;
        for (int earlier = 0; !continues && earlier < i; earlier++)
            if (rows[earlier].sequence == r->sequence)
                return fail(err, "the rows of sequence %d are not adjacent", r->sequence);
        int expected = continues ? rows[i - 1].position + 1 : t->all[r->sequence].length;
        if (r->position != expected)
            return fail(err, "position %d does not continue sequence %d", r->position, r->sequence);
    }
    return true;
}

static int lowest_free_page(const sequences *t)
{
    int page = 0;
    while (page < t->counts.global && t->taken[page])
        page++;
    return page;
}

/* The page halfway along the longest gap of free ones, which leaves the run before the gap room to grow. A
 * gap at the very start has no run before it, so that gives page 0. */
static int page_in_longest_gap(const sequences *t)
{
    int page = t->counts.global, gap = 0, longest = 0;
    for (int end = 1; end <= t->counts.global; end++) {
        gap = t->taken[end - 1] ? 0 : gap + 1;
        if (gap > longest) {
            longest = gap;
            page = gap == end ? 0 : end - divide_up(gap, 2);
        }
    }
    return page;
}

/* Takes a page to follow `previous`, which is -1 for a sequence's first. ggml attends to everything between a
 * sequence's lowest and highest page, so unless the table is packed, sequences are kept in runs apart. */
static int take_page(sequences *t, int previous)
{
    int page = previous + 1;
    if (t->is_packed)
        page = lowest_free_page(t);
    else if (page == t->counts.global || t->taken[page])
        page = page_in_longest_gap(t);
    /* The context has room, and so there is a free page. */
    assert(page < t->counts.global && !t->taken[page]);
    t->taken[page] = true;
    return page;
}

/* Adds one position to a sequence. */
static void append(sequences *t, sequence_pages *s)
{
    int index = s->length / KV_PAGE;
    if (s->length % KV_PAGE == 0)
        s->pages[index] = take_page(t, index ? s->pages[index - 1] : -1);
    /* In the rings, this page has taken the place of the one that is a whole ring earlier. */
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
    assert(index >= 0 && index < t->capacity.sequences);
    length = min_int(length, t->all[index].length);
    bool forgotten =
        shape_sliding_layers(t->shape) && sequences_window_start(t, length) * KV_PAGE < t->all[index].oldest;
    return forgotten ? 0 : length;
}

/* Frees the global pages past `length`. What the rings have overwritten stays lost, unless the sequence
 * starts afresh. */
static void shorten(sequences *t, sequence_pages *s, int length)
{
    assert(length >= 0 && length <= s->length);
    for (int page = divide_up(length, KV_PAGE); page < divide_up(s->length, KV_PAGE); page++)
        t->taken[s->pages[page]] = false;
    t->tokens -= s->length - length;
    s->length = length;
    if (length == 0)
        s->oldest = 0;
}

void sequences_resume(sequences *t, int index, int kept, int length)
{
    assert(index >= 0 && index < t->capacity.sequences && kept * KV_PAGE <= length);
    sequence_pages *s = &t->all[index];
    shorten(t, s, kept * KV_PAGE);
    while (s->length < length)
        append(t, s);
    /* The caller copies in only the window's pages, so the sequence cannot go back before those. */
    s->oldest = sequences_window_start(t, length) * KV_PAGE;
}

int sequences_rewind(sequences *t, int index, int length)
{
    shorten(t, &t->all[index], sequences_reach(t, index, length));
    return t->all[index].length;
}
