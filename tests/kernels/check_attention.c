#include "check.h"

#include "base/numbers.h"

#include <math.h>
#include <stdio.h>

#define PAGES 3
#define SIDE ((size_t)KV_SIDE_VALUES)

static void *store_side(const float *heads, kv_side side, tensor_type type)
{
    void *stored = guarded(kv_side_bytes(type));
    for (int cell = 0; cell < KV_PAGE; cell++)
        kv_side_store(stored, side, type, cell, heads + (size_t)cell * HEAD_SIZE);
    return stored;
}

static void run_attend(const kernels *k, void *args)
{
    k->attend(args);
}

/* They see everything. */
static attend_args make_queries(harness *h, int count, float size, const tensor_type *types)
{
    int *first_seen = guarded((size_t)count * sizeof(int)), *last_seen = guarded((size_t)count * sizeof(int));
    float *queries = random_floats(h, (size_t)count * HEAD_SIZE, size);
    query_q16 *rounded = guarded((size_t)count * sizeof *rounded);
    for (int q = 0; q < count; q++) {
        round_query(&rounded[q], queries + (size_t)q * HEAD_SIZE);
        last_seen[q] = PAGES * KV_PAGE - 1;
    }
    return (attend_args){queries,   rounded,        first_seen,
                         last_seen, .count = count, .types = {types[KV_KEYS], types[KV_VALUES]}};
}

typedef struct {
    float *heads[KV_SIDES]; /* [PAGES * KV_PAGE][HEAD_SIZE] */
} context;

/* Each 32 values have their own size. */
static context make_context(harness *h)
{
    context c = {{random_floats(h, PAGES * SIDE, 2), random_floats(h, PAGES * SIDE, 2)}};
    for (kv_side side = KV_KEYS; side < KV_SIDES; side++)
        for (size_t at = 0; at < PAGES * SIDE; at += 32) {
            float size = ldexpf(1, -rng_below(&h->random, 4));
            for (size_t i = at; i < at + 32; i++)
                c.heads[side][i] *= size;
        }
    return c;
}

static attention_sum *attend_pages(const kernels *k, attend_args a, const context *c)
{
    a.sums = guarded((size_t)a.count * sizeof *a.sums);
    for (int q = 0; q < a.count; q++)
        a.sums[q].peak = -INFINITY;
    for (int page = 0; page < PAGES; page++) {
        a.page_start = page * KV_PAGE;
        for (kv_side side = KV_KEYS; side < KV_SIDES; side++)
            a.sides[side] = store_side(c->heads[side] + (size_t)page * SIDE, side, a.types[side]);
        k->attend(&a);
    }
    return a.sums;
}

static void check_attend(harness *h, int count, float sharpness, const tensor_type *types)
{
    context c = make_context(h);
    attend_args a = make_queries(h, count, sharpness, types);
    int first_seen[ATTEND_MAX_QUERIES], last_seen[ATTEND_MAX_QUERIES];
    for (int q = 0; q < count; q++) {
        first_seen[q] = rng_below(&h->random, PAGES * KV_PAGE);
        last_seen[q] = first_seen[q] + rng_below(&h->random, PAGES * KV_PAGE - first_seen[q]);
    }
    a.first_seen = first_seen;
    a.last_seen = last_seen;
    const attention_sum *fast = attend_pages(h->tested, a, &c), *plain = attend_pages(h->portable, a, &c);
    bool same = true;
    for (int q = 0; q < count; q++)
        same &= is_close(fast[q].values, plain[q].values, HEAD_SIZE, 2e-4) &&
                is_close(&fast[q].total, &plain[q].total, 1, 2e-4) &&
                fabsf(fast[q].peak - plain[q].peak) < 1e-3f;
    char name[64];
    snprintf(name, sizeof name, "attend to %s and %s, %d queries of size %g", type_find(types[KV_KEYS])->name,
             type_find(types[KV_VALUES])->name, count, (double)sharpness);
    expect(h, same, "%s: differs from portable", name);
    a.count = 1;
    for (size_t i = 0; i < PAGES * SIDE; i++)
        if ((int)(i / HEAD_SIZE) < first_seen[0] || (int)(i / HEAD_SIZE) > last_seen[0])
            c.heads[KV_KEYS][i] = c.heads[KV_VALUES][i] = 1000;
    expect(h, is_close(attend_pages(h->tested, a, &c)->values, fast->values, HEAD_SIZE, 0),
           "%s: depends on the other queries, or on unseen positions", name);
    harness_release();
}

/* Sums over two parts of the keys, merged, are the sum over all of them. Some parts are empty. */
static void check_merge(harness *h, float sharpness)
{
    context c = make_context(h);
    attend_args all = make_queries(h, ATTEND_MAX_QUERIES, sharpness, (tensor_type[]){TYPE_F16, TYPE_F16});
    attend_args early = all, late = all;
    int last_early[ATTEND_MAX_QUERIES], first_late[ATTEND_MAX_QUERIES];
    for (int q = 0; q < all.count; q++) {
        first_late[q] = q < 2 ? q * PAGES * KV_PAGE : rng_below(&h->random, PAGES * KV_PAGE);
        last_early[q] = first_late[q] - 1;
    }
    early.last_seen = last_early;
    late.first_seen = first_late;
    attention_sum *merged = attend_pages(h->tested, early, &c), *plain = attend_pages(h->portable, all, &c);
    h->tested->merge_attention(merged, attend_pages(h->tested, late, &c), all.count);
    bool same = true;
    for (int q = 0; q < all.count; q++)
        same &= is_close(merged[q].values, plain[q].values, HEAD_SIZE, 2e-4) &&
                is_close(&merged[q].total, &plain[q].total, 1, 2e-4);
    expect(h, same, "merged sums for queries of size %g differ from one sum", (double)sharpness);
    harness_release();
}

/* Uniform values lose about one part in 254 to q8_0, and one in 15 to q4_0. The keys' loss is multiplied by
 * the spread of the scores, which is 0.55 here. */
static void check_loss(harness *h, kv_side side, tensor_type type)
{
    tensor_type types[KV_SIDES] = {TYPE_F16, TYPE_F16};
    context c = make_context(h);
    attend_args a = make_queries(h, ATTEND_MAX_QUERIES, 0.125f, types);
    attention_sum *exact = attend_pages(h->portable, a, &c);
    a.types[side] = type;
    attention_sum *rounded = attend_pages(h->tested, a, &c);
    for (int q = 0; q < a.count; q++) {
        for (int i = 0; i < HEAD_SIZE; i++)
            rounded[q].values[i] *= exact[q].total / rounded[q].total;
        rounded[q].total = rounded[q].peak = exact[q].total = exact[q].peak = 0;
    }
    const char *name = type_find(type)->name, *which = side == KV_KEYS ? "keys" : "values";
    double limit = (type == TYPE_Q8_0 ? 0.0045 : 0.075) * (side == KV_KEYS ? 0.6 : 1);
    expect(h,
           is_close((float *)rounded, (float *)exact, (size_t)a.count * sizeof *exact / sizeof(float), limit),
           "%s %s lose too much", name, which);
    c.heads[side][70 * HEAD_SIZE + 3] = NAN;
    expect(h, isnan(attend_pages(h->tested, a, &c)->values[3]), "%s %s hide a NaN", name, which);
    harness_release();
}

static void time_attend(harness *h, int count, tensor_type type)
{
    attend_args a = make_queries(h, count, 0.1f, (tensor_type[]){type, type});
    a.sums = guarded((size_t)count * sizeof *a.sums);
    for (kv_side side = KV_KEYS; side < KV_SIDES; side++)
        a.sides[side] = store_side(random_floats(h, SIDE, 1), side, type);
    char name[48];
    snprintf(name, sizeof name, "attend %s, %d queries", type_find(type)->name, count);
    time_both(h, name, run_attend, &a, 2.0 * count * KV_SIDE_VALUES, "MAC");
    harness_release();
}

void check_attention(harness *h)
{
    static const tensor_type TYPES[] = {TYPE_F16, TYPE_Q8_0, TYPE_Q4_0};
    check_merge(h, 0.1f);
    check_merge(h, 16);
    for (int i = 0; i < COUNT_OF(TYPES); i++) {
        tensor_type alike[] = {TYPES[i], TYPES[i]}, mixed[] = {TYPES[i], TYPES[(i + 1) % COUNT_OF(TYPES)]};
        for (kv_side side = KV_KEYS; side < KV_SIDES && TYPES[i] != TYPE_F16; side++)
            check_loss(h, side, TYPES[i]);
        for (int count = 1; count <= ATTEND_MAX_QUERIES; count += count < 26 ? 1 : 14) {
            check_attend(h, count, 0.1f, alike);
            check_attend(h, count, 16, mixed); /* scores far enough apart that most weights underflow */
        }
        time_attend(h, 6, TYPES[i]);
        time_attend(h, 72, TYPES[i]);
    }
}
