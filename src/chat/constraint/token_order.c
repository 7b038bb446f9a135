/* token_order.c - the sorted array serves as a trie: the tokens with a prefix are one range of it, and
 * bisection finds where that range divides by the next byte. */
#include "chat/constraint/token_order.h"

#include "base/shortage.h"
#include "chat/schema/characters.h"

#include <assert.h>
#include <stdlib.h>

static int by_bytes(const void *a, const void *b, void *v)
{
    return span_compare(vocabulary_bytes(v, *(const int *)a), vocabulary_bytes(v, *(const int *)b));
}

static span bytes_at(const token_order *o, int index)
{
    return vocabulary_bytes(o->vocabulary, o->tokens[index]);
}

/* Among tokens that share `depth` bytes and are longer: the index of the first whose next byte is above
 * `byte`. */
static int first_above(const token_order *o, int low, int high, size_t depth, int byte)
{
    while (low < high) {
        int middle = low + (high - low) / 2;
        if ((unsigned char)bytes_at(o, middle).data[depth] <= byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool token_order_make(token_order *o, const vocabulary *v, error *err)
{
    *o = (token_order){v, malloc((size_t)v->size * sizeof *o->tokens)};
    if (!o->tokens)
        return out_of_memory(err);
    for (int token = 0; token < v->size; token++)
        if (vocabulary_bytes(v, token).size && !vocabulary_ends_turn(v, token))
            o->tokens[o->count++] = token;
    qsort_r(o->tokens, (size_t)o->count, sizeof *o->tokens, by_bytes, (void *)v);
    for (int byte = 0; byte < 256; byte++)
        o->starts[byte + 1] = first_above(o, o->starts[byte], o->count, 0, byte);
    return true;
}

void token_order_free(token_order *o)
{
    free(o->tokens);
    *o = (token_order){0};
}

typedef struct {
    const token_order *order;
    prefix_test *passes;
    void *context;
    int *out;
    int count, room;
} walk;

/* Lists those that pass of the tokens from `low` up to `high`, which share their first `depth` bytes. False
 * once there is no room. */
static bool visit(walk *w, int low, int high, size_t depth)
{
    const token_order *o = w->order;
    assert(low < high);
    if (high - low == 1) /* a lone token is tested whole, and so does not recurse for each of its bytes */
        depth = bytes_at(o, low).size;
    if (!w->passes(w->context, span_head(bytes_at(o, low), depth)))
        return true;
    for (; low < high && bytes_at(o, low).size == depth; low++) {
        if (w->count == w->room)
            return false;
        w->out[w->count++] = o->tokens[low];
    }
    for (int next; low < high; low = next) {
        next = first_above(o, low, high, depth, (unsigned char)bytes_at(o, low).data[depth]);
        if (!visit(w, low, next, depth + 1))
            return false;
    }
    return true;
}

int token_order_list(const token_order *o, prefix_test *passes, void *context, int *out, int room)
{
    walk w = {o, passes, context, out, 0, room};
    for (int byte = 0; byte < 256; byte++)
        if (o->starts[byte] < o->starts[byte + 1] && !visit(&w, o->starts[byte], o->starts[byte + 1], 1))
            return -1;
    return w.count;
}
