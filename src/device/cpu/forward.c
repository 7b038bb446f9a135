/* forward.c - the model, from top to bottom. docs/architecture.md has the same equations on one page.
 *
 * Each line of arithmetic is for one row, which is one token at position p. x is its residual, [hidden].
 *
 *     rms(x, w)          = w * x / sqrt(mean(x^2) + epsilon)
 *     ffn(x; G, U, D)    = D (silu(G x) * (U x))
 *
 * No product has a bias. This runs on the engine's thread and borrows the pass. The other files of this
 * folder share each line's work with the pool. */
#include "base/numbers.h"
#include "device/cpu/routing.h"

static void add_attention(pass *p, int layer)
{
    const layer_weights *w = &p->model->layers[layer];
    const scratch *memory = &p->scratch;

    /* n = rms(x, attention_norm) */
    activations normed = {.values = memory->normed,
                          .width = p->model->shape.hidden,
                          .norm = w->attention_norm,
                          .readers = {&w->query, &w->key, &w->value, &w->gate}};
    pass_prepare(p, &normed, all_rows(p));

    /* q = Wq n, [heads][128];  k = Wk n and v = Wv n, [kv_heads][128];  z = Wz n, [heads] */
    projection inputs[] = {{.weights = &w->query, .set = p->live, .out = memory->wide},
                           {.weights = &w->key, .set = all_rows(p), .out = memory->keys},
                           {.weights = &w->value, .set = all_rows(p), .out = memory->values},
                           {.weights = &w->gate, .set = p->live, .out = memory->gates}};
    pass_project(p, "queries, keys and values", &normed, inputs, COUNT_OF(inputs));

    /* For each head h, whose KV head is g:
     *     q_h = rope(rms(q_h, query_norm), p)
     *     k_g = rope(rms(k_g, key_norm), p), and k_g and v_g join the cache
     *     a_h = softplus(z_h) * sum over j of softmax_j(q_h . k_g[j] / sqrt(128)) * v_g[j]
     * j runs up to p: from 0 in a global layer, and otherwise over the last `window`. */
    activations attended = {.values = memory->wide, .width = w->output.cols, .readers = {&w->output}};
    pass_attend(p, layer, &attended);

    /* x += Wo a */
    projection output = {.weights = &w->output, .set = p->live, .out = memory->residual, .accumulate = true};
    pass_project(p, "attention output", &attended, &output, 1);
}

static void add_feed_forward(pass *p, int layer)
{
    const layer_weights *w = &p->model->layers[layer];

    /* u = rms(x, feed_forward_norm) */
    activations normed = {
        .values = p->scratch.normed,
        .width = p->model->shape.hidden,
        .norm = w->feed_forward_norm,
        .readers = {&w->common.gate, &w->common.up, &w->router, &w->experts.gate, &w->experts.up}};
    pass_prepare(p, &normed, p->live);

    if (!p->model->shape.layers[layer].dense) {
        /* s = sigmoid(Wr u), [experts].  T is the `experts_used` largest of s + router_bias, and
         * w_e = routed_scale * s_e / (the sum of s over T) */
        projection router = {.weights = &w->router, .set = p->live, .out = p->scratch.router_scores};
        pass_project(p, "router", &normed, &router, 1);
        route_rows(p, w);
    }

    /* x += ffn(u; common) + sum over e in T of w_e * ffn(u; expert e)
     * `common` is the shared expert, or all that a dense layer has. */
    pass_add_networks(p, layer, &normed);
}

/* logits = Whead rms(x, output_norm), [vocabulary] */
static void write_logits(pass *p)
{
    const model *m = p->model;
    activations normed = {
        .values = p->scratch.normed, .width = m->shape.hidden, .norm = m->output_norm, .readers = {&m->head}};
    projection head = {.weights = &m->head, .set = p->live, .out = p->step->logits, .compact = true};
    pass_prepare(p, &normed, p->live);
    pass_project(p, "head", &normed, &head, 1);
}

/* Nothing reads the last layer's output but the head and the taps. A step from taps needs no layer's output
 * at all: each of the draft model's layers makes its keys and values from the same fused taps. */
static liveness rows_that_matter(const pass *p, int layer)
{
    if (p->step->from_taps)
        return NO_ROW;
    return layer == p->model->shape.layer_count - 1 ? ROWS_WITH_OUTPUT : EVERY_ROW;
}

stage_result pass_forward(pass *p, const share *mine)
{
    const step *s = p->step;

    /* x = embedding[token] */
    pass_embed(p);
    if (mine->end_layer > 0)
        pass_find_angles(p);

    for (int layer = 0; layer < mine->end_layer; layer++) {
        if (step_is_interrupted(s))
            return STAGE_INTERRUPTED;
        pass_choose_live_rows(p, s->count, rows_that_matter(p, layer));
        add_attention(p, layer);
        if (p->live.count)
            add_feed_forward(p, layer);
        step_write_taps(s, layer, p->scratch.residual, (size_t)p->model->shape.hidden);
    }

    /* If the head is not the CPU's, a GPU goes on from x, which is in the stage buffers. */
    if (mine->head) {
        pass_choose_live_rows(p, s->count, ROWS_WITH_LOGITS);
        write_logits(p);
    }
    return STAGE_DONE;
}
