#include "check.h"

#include "base/half.h"
#include "base/numbers.h"

#include <math.h>
#include <stdio.h>

#define PAGES 3
#define SIDE ((size_t)KV_SIDE_VALUES)

static void *store_side(const float *heads, kv_side side, tensor_type type)
{
    void *stored = guarded(kv_side_bytes(type));
    for (int slot = 0; slot < KV_PAGE; slot++)
        kv_side_store(stored, side, type, slot, heads + (size_t)slot * HEAD_SIZE);
    return stored;
}

typedef struct {
    uint16_t *out;
    const kv_quantized *in;
    kv_side side;
    tensor_type type;
} expansion;

static void run_expand(const kernels *k, void *context)
{
    const expansion *e = context;
    k->expand(e->out, e->in, e->side, e->type);
}

/* Uniform values lose at most about one part in 254 to q8_0, and one in 15 to q4_0. */
static void check_expand(harness *h, kv_side side, tensor_type type)
{
    float *heads = random_floats(h, SIDE, 5), *restored = random_floats(h, SIDE, 0);
    expansion fast = {guarded(kv_side_bytes(TYPE_F16)), store_side(heads, side, type), side, type},
              plain = fast;
    plain.out = guarded(kv_side_bytes(TYPE_F16));
    run_expand(h->tested, &fast);
    run_expand(h->portable, &plain);
    for (int i = 0; i < KV_SIDE_VALUES; i++)
        restored[i] = f16_to_float(fast.out[kv_index(side, i / HEAD_SIZE, i % HEAD_SIZE, HEAD_SIZE)]);
    char name[48];
    snprintf(name, sizeof name, "expand %s %s", type_find(type)->name, side == KV_KEYS ? "keys" : "values");
    expect(h, memcmp(fast.out, plain.out, kv_side_bytes(TYPE_F16)) == 0, "%s differs from portable", name);
    expect(h, is_close(restored, heads, SIDE, type == TYPE_Q8_0 ? 0.0045 : 0.075), "%s loses too much", name);
    time_both(h, name, run_expand, &fast, KV_SIDE_VALUES, "value");
    harness_release();
}

static void run_attend(const kernels *k, void *context)
{
    k->attend(context);
}

static attention_sum *attend_pages(const kernels *k, attend_args a, const uint16_t *pages[PAGES][KV_SIDES])
{
    a.sums = guarded((size_t)a.count * sizeof *a.sums);
    for (int q = 0; q < a.count; q++)
        a.sums[q].peak = -INFINITY;
    for (int page = 0; page < PAGES; page++) {
        a.page_start = page * KV_PAGE;
        memcpy(a.sides, pages[page], sizeof a.sides);
        k->attend(&a);
    }
    return a.sums;
}

static void check_attend(harness *h, int count, float sharpness)
{
    const uint16_t *pages[PAGES][KV_SIDES];
    int first_seen[ATTEND_MAX_QUERIES], last_seen[ATTEND_MAX_QUERIES];
    for (int page = 0; page < PAGES; page++)
        for (kv_side side = KV_KEYS; side < KV_SIDES; side++)
            pages[page][side] = store_side(random_floats(h, SIDE, 2), side, TYPE_F16);
    for (int q = 0; q < count; q++) {
        first_seen[q] = rng_below(&h->random, PAGES * KV_PAGE);
        last_seen[q] = first_seen[q] + rng_below(&h->random, PAGES * KV_PAGE - first_seen[q]);
    }
    attend_args a = {random_floats(h, (size_t)count * HEAD_SIZE, sharpness), first_seen, last_seen,
                     .count = count};
    const attention_sum *fast = attend_pages(h->tested, a, pages),
                        *plain = attend_pages(h->portable, a, pages);
    bool same = true;
    for (int q = 0; q < count; q++)
        same &= is_close(fast[q].values, plain[q].values, HEAD_SIZE, 2e-4) &&
                is_close(&fast[q].total, &plain[q].total, 1, 2e-4) &&
                fabsf(fast[q].peak - plain[q].peak) < 1e-3f;
    expect(h, same, "attend, %d queries of size %g: differs from portable", count, (double)sharpness);
    a.count = 1;
    expect(h, is_close(attend_pages(h->tested, a, pages)->values, fast->values, HEAD_SIZE, 0),
           "attend, %d queries: depends on the other queries", count);
    harness_release();
}

static void time_attend(harness *h, int count)
{
    int first_seen[ATTEND_MAX_QUERIES] = {0}, last_seen[ATTEND_MAX_QUERIES];
    for (int q = 0; q < count; q++)
        last_seen[q] = KV_PAGE;
    attend_args a = {random_floats(h, (size_t)count * HEAD_SIZE, 0.1f), first_seen, last_seen,
                     guarded((size_t)count * sizeof *a.sums), count};
    for (kv_side side = KV_KEYS; side < KV_SIDES; side++)
        a.sides[side] = store_side(random_floats(h, SIDE, 1), side, TYPE_F16);
    char name[48];
    snprintf(name, sizeof name, "attend, %d queries", count);
    time_both(h, name, run_attend, &a, 2.0 * count * KV_SIDE_VALUES, "MAC");
    harness_release();
}

void check_attention(harness *h)
{
    for (kv_side side = KV_KEYS; side < KV_SIDES; side++) {
        check_expand(h, side, TYPE_Q8_0);
        check_expand(h, side, TYPE_Q4_0);
    }
    for (int count = 1; count <= ATTEND_MAX_QUERIES; count += count < 26 ? 1 : 14) {
        check_attend(h, count, 0.1f);
        check_attend(h, count, 8); /* scores far enough apart that most weights underflow */
    }
    time_attend(h, 6);
    time_attend(h, 72);
}
