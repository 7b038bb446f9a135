/* routing.cuh - choosing each row's experts, and sorting the pairs into batches by expert.
 *
 * The host never sees the choices of a layer whose experts are all on the card, so it need not wait
 * for them. It gives later launches blocks for the most batches there can be, and those past
 * `batch_count` end at once. */
#pragma once

#include "device/cuda/kernels/warp.cuh"

/* Maps floats to unsigned keys that compare in the same order, so that an integer reduction finds the
 * largest. No key is 0, not even a NaN's: 0 marks an expert that is already taken, so a choice is
 * always a valid one. */
DEVICE uint32_t order_of(float value)
{
    uint32_t bits = __float_as_uint(value), key = bits >> 31 ? ~bits : bits | 0x80000000u;
    return key ? key : 1;
}

DEVICE float sigmoid(float logit)
{
    return 1 / (1 + expf(-logit));
}

/* An expert's score without its bias. The parts may come from other blocks of this launch, hence __ldcg. */
DEVICE float router_score(const choose_args *a, int row, int expert)
{
    float logit = 0;
    for (int part = row * a->parts; part < (row + 1) * a->parts; part++)
        logit += __ldcg(a->scores + (size_t)part * (size_t)a->routing.experts + expert);
    return sigmoid(logit);
}

/* With 32 lanes, this covers 256 experts in one round. */
#define KEYS_AT_ONCE 8

/* Fills in the keys of KEYS_AT_ONCE experts: every 32nd from `first` on. Their loads are under way together,
 * since the rest of the card is idle while a decoded token waits for this. */
DEVICE void make_keys(const choose_args *a, int row, int first, uint32_t *keys)
{
    const int experts = a->routing.experts;
    float logits[KEYS_AT_ONCE], biases[KEYS_AT_ONCE];
    UNROLL
    for (int i = 0; i < KEYS_AT_ONCE; i++) {
        logits[i] = 0;
        biases[i] = a->bias[min(first + i * WARP, experts - 1)];
    }
    for (int part = row * a->parts; part < (row + 1) * a->parts; part++) {
        UNROLL
        for (int i = 0; i < KEYS_AT_ONCE; i++)
            logits[i] +=
                __ldcg(a->scores + (size_t)part * (size_t)experts + min(first + i * WARP, experts - 1));
    }
    UNROLL
    for (int i = 0; i < KEYS_AT_ONCE; i++)
        if (first + i * WARP < experts)
            keys[first + i * WARP] = order_of(sigmoid(logits[i]) + biases[i]);
}

/* A warp chooses one row's experts. `keys` is [experts], in shared memory. In each round every lane finds its
 * best key, and the best of all is taken, the lower expert in a tie. The bias only selects: the weights come
 * from the plain scores.
 *
 * Expert e's key is touched only by lane e % 32, and choice i only by lane i % 32, so no
 * barrier is needed. */
DEVICE void choose_for_row(const choose_args *a, int row, uint32_t *keys)
{
    const card_routing *r = &a->routing;
    int lane = lane_index();
    card_choice *choices = r->choices + row * r->used;
    for (int first = lane; first < r->experts; first += KEYS_AT_ONCE * WARP)
        make_keys(a, row, first, keys);
    for (int round = 0; round < r->used; round++) {
        uint32_t best = 0, at = 0;
        for (int e = lane; e < r->experts; e += WARP)
            if (keys[e] > best) {
                best = keys[e];
                at = (uint32_t)e;
            }
        uint32_t top = warp_largest(best);
        int expert =
            (int)~warp_largest(best == top ? ~at : 0); /* the largest complement is the least number */
        if (lane == expert % WARP)
            keys[expert] = 0;
        if (lane == round % WARP)
            choices[round].expert = expert;
    }
    float sum = 0;
    for (int i = lane; i < r->used; i += WARP) {
        float score = router_score(a, row, choices[i].expert);
        choices[i].weight = score;
        sum += score;
    }
    sum = sum_over(sum, WARP);
    for (int i = lane; i < r->used; i += WARP)
        choices[i].weight *= a->scale / (a->normalize ? fmaxf(sum, a->least_sum) : 1);
}

/* A counting sort of the pairs by expert, by one block of ROW_WARPS warps. Places are handed out by atomics,
 * so their order varies from run to run. No result depends on it: a pair is a column of its own in a product,
 * and has its own place for the result. */
DEVICE void sort_pairs(const choose_args *a, routing_shared *shared)
{
    const card_routing *r = &a->routing;
    const int threads = ROW_WARPS * WARP, pairs = a->rows * r->used;
    for (int e = thread_index(); e < r->experts; e += threads)
        shared->cursors[e] = 0;
    if (thread_index() == 0)
        shared->pairs = shared->batches = 0;
    __syncthreads();

    /* Count each expert's pairs. */
    for (int pair = thread_index(); pair < pairs; pair += threads)
        if (r->choices[pair].expert >= 0)
            atomicAdd(&shared->cursors[r->choices[pair].expert], 1);
    __syncthreads();

    /* Give each expert a range of the list, and cut that into batches. */
    for (int e = thread_index(); e < r->experts; e += threads) {
        int count = shared->cursors[e];
        if (count == 0)
            continue;
        int first = atomicAdd(&shared->pairs, count);
        shared->cursors[e] = first;
        expert_batch *batch =
            r->batches + atomicAdd(&shared->batches, (count + a->batch_rows - 1) / a->batch_rows);
        for (int done = 0; done < count; done += a->batch_rows, batch++) {
            batch->expert = e;
            batch->first = first + done;
            batch->count = min(count - done, a->batch_rows);
        }
    }
    __syncthreads();

    /* Put each pair in its expert's range. */
    for (int pair = thread_index(); pair < pairs; pair += threads)
        if (r->choices[pair].expert >= 0) {
            int place = atomicAdd(&shared->cursors[r->choices[pair].expert], 1);
            r->pairs[place] = pair;
        }
    if (thread_index() == 0)
        *r->batch_count = shared->batches;
}

/* Grid: x is ROW_WARPS rows, one for each warp, whose keys are in routing_shared. */
DEVICE void choose_experts(const choose_args *a)
{
    int row = (int)blockIdx.x * ROW_WARPS + warp_index();
    if (row < a->rows)
        choose_for_row(a, row, ((routing_shared *)shared_memory())->keys[warp_index()]);
}

/* Grid: one block, since the counters of the sort are in its shared memory. */
DEVICE void batch_pairs(const choose_args *a)
{
    sort_pairs(a, (routing_shared *)shared_memory());
}

/* The rows of activations that a block multiplies. Each is an "item": the number of a pair, or of
 * a row of the step. */
typedef struct {
    const int *items; /* [count]; NULL for 0, 1, 2... */
    int count;
    int divisor; /* item / divisor is its row in the input: `used` if pairs read the step's rows, else 1 */
} row_list;

DEVICE row_list listed_rows(const int *items, int count, int divisor)
{
    row_list list = {items, count, divisor};
    return list;
}

/* Columns past the last repeat it, and their results are dropped. */
DEVICE int item_at(const row_list *list, int column)
{
    int within = min(column, list->count - 1);
    return list->items ? list->items[within] : within;
}

DEVICE int source_at(const row_list *list, int column)
{
    return item_at(list, column) / list->divisor;
}
