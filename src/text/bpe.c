/* bpe.c - byte-pair encoding: the pair of neighbours with the lowest rank merges, the leftmost on a tie.
 *
 * A piece's symbols form a linked list, and their pairs wait in a binary heap. A pair that an earlier merge
 * has changed stays in the heap, and is skipped when it comes out.
 *
 * A long piece is merged in overlapping windows, so that time is linear and the scratch stays in the cache.
 * That is exact. A list of tokens is a text's encoding if and only if each two neighbours are the encoding of
 * their own bytes, since the first merge to cross between them would also happen with the two alone. So two
 * windows can be joined at a token that both have. */
#include "text/bpe.h"

#include <assert.h>

#define WINDOW_BYTES 4096
/* A window's last tokens can be wrong for want of what follows, so the next window begins at least this far
 * before its end. */
#define OVERLAP_BYTES 512

/* A token of the text being merged. Its index is the offset of its first byte. */
typedef struct {
    int token;          /* NO_TOKEN once it is merged into its left neighbour */
    int previous, next; /* the indices of its neighbours; -1 at the ends */
} symbol;

/* Rank in the high half and the left symbol's index in the low: the least is the next to merge. */
typedef uint64_t candidate;

static void heap_push(buffer *heap, candidate c)
{
    buffer_append(heap, &c, sizeof c);
    if (heap->failed)
        return;
    candidate *items = BUFFER_ITEMS(heap, candidate);
    size_t at = heap->size / sizeof c - 1;
    for (; at > 0 && items[(at - 1) / 2] > c; at = (at - 1) / 2)
        items[at] = items[(at - 1) / 2];
    items[at] = c;
}

static candidate heap_pop(buffer *heap)
{
    assert(heap->size > 0);
    candidate *items = BUFFER_ITEMS(heap, candidate);
    size_t count = heap->size / sizeof *items - 1, at = 0;
    candidate least = items[0], last = items[count];
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        bool right_is_less = child + 1 < count && items[child + 1] < items[child];
        child = right_is_less ? child + 1 : child;
        if (last <= items[child])
            break;
        items[at] = items[child];
    }
    items[at] = last;
    buffer_truncate(heap, count * sizeof *items);
    return least;
}

/* The merge of a symbol with its right neighbour, or NULL. `left` may be -1. */
static const merge *merge_at(const vocabulary *v, const symbol *symbols, int left)
{
    if (left < 0 || symbols[left].token == NO_TOKEN || symbols[left].next < 0)
        return NULL;
    return vocabulary_merge(v, symbols[left].token, symbols[symbols[left].next].token);
}

static void offer(const vocabulary *v, const symbol *symbols, int left, buffer *heap)
{
    const merge *m = merge_at(v, symbols, left);
    if (m)
        heap_push(heap, (candidate)m->rank << 32 | (uint32_t)left);
}

static void merge_all(const vocabulary *v, symbol *symbols, int count, buffer *heap)
{
    for (int i = 0; i < count; i++)
        offer(v, symbols, i, heap);
    while (heap->size) {
        candidate best = heap_pop(heap);
        int left = (int)(uint32_t)best;
        const merge *m = merge_at(v, symbols, left);
        if (!m || (candidate)m->rank != best >> 32) /* the pair has changed since it was offered */
            continue;
        symbol *right = &symbols[symbols[left].next];
        symbols[left].token = m->result;
        symbols[left].next = right->next;
        right->token = NO_TOKEN;
        if (right->next >= 0)
            symbols[right->next].previous = left;
        offer(v, symbols, symbols[left].previous, heap);
        offer(v, symbols, left, heap);
    }
}

/* Returns symbols[text.size], in the scratch, where the list that starts at index 0 is the text's tokens.
 * NULL if memory ran out. */
static const symbol *merge_text(const vocabulary *v, span text, bpe_scratch *scratch)
{
    int count = (int)text.size;
    buffer_truncate(&scratch->symbols, 0);
    for (int i = 0; i < count; i++) {
        symbol s = {v->byte_tokens[(unsigned char)text.data[i]], i - 1, i + 1 < count ? i + 1 : -1};
        buffer_append(&scratch->symbols, &s, sizeof s);
    }
    symbol *symbols = BUFFER_ITEMS(&scratch->symbols, symbol);
    if (!scratch->symbols.failed)
        merge_all(v, symbols, count, &scratch->heap);
    return scratch->symbols.failed || scratch->heap.failed ? NULL : symbols;
}

/* False if two windows disagree at their joint, or a token is too long for a window to get past it. */
static bool encode_in_windows(const vocabulary *v, span piece, size_t window, bpe_scratch *scratch,
                              buffer *ids)
{
    int joint = NO_TOKEN; /* what the window before made of this window's first token */
    while (piece.size) {
        bool is_last = piece.size <= window;
        const symbol *symbols = merge_text(v, is_last ? piece : span_head(piece, window), scratch);
        if (!symbols) {
            ids->failed = true;
            return true;
        }
        if (joint != NO_TOKEN && symbols[0].token != joint)
            return false;
        int at = 0;
        for (; at >= 0; at = symbols[at].next) {
            if (!is_last && (symbols[at].next < 0 || (size_t)symbols[at].next > window - OVERLAP_BYTES))
                break;
            buffer_append(ids, &symbols[at].token, sizeof(int));
        }
        if (is_last)
            return true;
        if (at == 0)
            return false;
        joint = symbols[at].token;
        piece = span_from(piece, (size_t)at);
    }
    return true;
}

void bpe_encode(const vocabulary *v, span piece, bpe_scratch *scratch, buffer *ids)
{
    size_t start = ids->size;
    if (encode_in_windows(v, piece, WINDOW_BYTES, scratch, ids))
        return;
    /* A single window over the whole piece is slower, but has no joint. */
    buffer_truncate(ids, start);
    encode_in_windows(v, piece, piece.size, scratch, ids);
}

void bpe_scratch_free(bpe_scratch *scratch)
{
    buffer_free(&scratch->symbols);
    buffer_free(&scratch->heap);
}
