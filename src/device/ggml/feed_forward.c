/* feed_forward.c - the feed-forward half of a layer, as a graph. It is written on the engine's thread, and
 * owns nothing. */
#include "device/ggml/program.h"

#include <math.h>

/* Keeps a row of zeros from dividing by zero, and changes no other. */
#define TINY 1e-24f

/* Whether `down` can take hidden values that pass the f16 range. For a single row of these types, these back
 * ends round only a scale to f16, which is enough for values up to 8 million. */
static bool takes_any_size(const builder *b, const tensor *down, const tensor *x)
{
    bool has_f32_sums =
        down->type == GGML_TYPE_Q8_0 || (down->type >= GGML_TYPE_Q4_K && down->type <= GGML_TYPE_Q6_K);
    return has_f32_sums && ggml.nrows(x) == 1 &&
           (is_cuda_or_rocm(b->stage) || strcmp(b->stage->name, "CPU") == 0);
}

tensor *network_result(builder *b, gpu_network n, tensor *x, tensor *ids, tensor *scales, const tensor *place)
{
    struct ggml_context *c = b->tensors;
    tensor *gate = product(b, n.gate, x, ids, NULL); /* first, or CUDA does not fuse these three */
    tensor *up = product(b, n.up, x, ids, NULL);
    tensor *hidden = fresh(b, ggml.swiglu_split(c, gate, up));
    if (takes_any_size(b, n.down.values, x)) {
        tensor *whole = product(b, n.down, hidden, ids, place);
        return scales ? over(ggml.mul(c, whole, scales), whole) : whole;
    }
    /* Laguna's hidden values pass the f16 range, which GPU kernels round their inputs to. So each row goes
     * into `down` at a size of 1, and its result is scaled back. */
    tensor *unit = over(ggml.rms_norm(c, hidden, TINY), gate);
    /* mean(unit * hidden) is the root mean square that was divided out. */
    tensor *size = fresh(b, ggml.mean(c, over(ggml.mul(c, unit, hidden), up)));
    if (scales)
        size = over(ggml.mul(c, size, scales), size);
    tensor *result = product(b, n.down, unit, ids, place);
    return over(ggml.mul(c, result, size), result);
}

/* Adds each row's chosen experts to the residual. `normed` is [hidden, rows], `ids` is [experts_used, rows],
 * and `weights` is [1, experts_used, rows]. */
static void add_experts(writer *w, gpu_network experts, tensor *normed, tensor *ids, tensor *weights)
{
    builder *b = &w->builder;
    int64_t hidden = normed->ne[0], rows = normed->ne[1];
    tensor *each =
        network_result(b, experts, ggml.reshape_3d(b->tensors, normed, hidden, 1, rows), ids, weights, NULL);
    tensor *parts[SHAPE_MAX_EXPERTS];
    /* All the views come first, so that the additions are adjacent and fuse. */
    for (int i = 0; i < ids->ne[0]; i++)
        parts[i] = ggml.view_2d(b->tensors, each, hidden, rows, each->nb[2], (size_t)i * each->nb[1]);
    for (int i = 0; i < ids->ne[0]; i++)
        add_to_residual(w, parts[i]);
}

/* Chooses experts on the device, and returns the `ids` and `weights` for add_experts. The operations are in
 * the order that the CUDA and Vulkan back ends run as one kernel. */
static tensor *route(builder *b, const gpu_layer *l, tensor *normed, tensor **weights)
{
    struct ggml_context *c = b->tensors;
    const shape *s = &b->stage->setting.model->shape;
    int64_t rows = normed->ne[1];
    tensor *scores = fresh(b, ggml.sigmoid(c, product(b, l->router, normed, NULL, NULL)));
    tensor *singly = ggml.reshape_3d(c, scores, 1, s->experts, rows);
    tensor *ids = ggml.argsort_top_k(c, fresh(b, ggml.add(c, scores, l->router_bias)), s->experts_used);
    fresh(b, ids->view_src); /* the top few are a view of the whole sorted list */
    tensor *chosen = fresh(b, ggml.get_rows(c, singly, ids));
    if (s->normalize_routing) {
        chosen = ggml.reshape_2d(c, chosen, s->experts_used, rows);
        tensor *sum =
            fresh(b, ggml.clamp(c, fresh(b, ggml.sum_rows(c, chosen)), SMALLEST_SCORE_SUM, INFINITY));
        chosen = ggml.reshape_3d(c, fresh(b, ggml.div(c, chosen, sum)), 1, s->experts_used, rows);
    }
    *weights = fresh(b, ggml.scale(c, chosen, s->routed_scale));
    return ids;
}

void write_held_experts(writer *w, int layer)
{
    const program *p = w->program;
    add_experts(w, w->builder.stage->layers[layer].experts, p->normed, p->frames, p->weights);
}

/* For a layer whose experts are not all here. The host routes. The device then runs the shared expert and the
 * experts that it holds, while the host runs the rest, or leaves them to the next stage if they
 * are divided. */
static void write_handoff(writer *w, int layer, expert_home home)
{
    builder *b = &w->builder;
    const program *p = w->program;
    const gpu_layer *l = &b->stage->layers[layer];
    tensor *normed = normalised(b, w->residual, l->feed_forward_norm, p->normed);
    ggml.set_output(normed);
    ggml.set_output(product(b, l->router, normed, NULL, p->scores));
    end_segment(w, THEN_ROUTE, layer);
    add_to_residual(w, network_result(b, l->common, p->normed, NULL, NULL, NULL));
    if (l->experts.gate.values && !p->streams)
        write_held_experts(w, layer);
    if (home == EXPERTS_DIVIDED)
        return;
    end_segment(w, THEN_HOST_EXPERTS, layer);
    if (!p->streams)
        add_to_residual(w, p->host_sum);
}

void write_feed_forward(writer *w, int layer)
{
    builder *b = &w->builder;
    const gpu_layer *l = &b->stage->layers[layer];
    expert_home home = b->stage->setting.plan->experts[layer].home;
    b->compute_used = 0;
    if (home != EXPERTS_WITH_LAYER) {
        write_handoff(w, layer, home);
        return;
    }
    tensor *normed = normalised(b, w->residual, l->feed_forward_norm, NULL), *weights;
    add_to_residual(w, network_result(b, l->common, normed, NULL, NULL, NULL));
    if (l->router.values) {
        tensor *ids = route(b, l, normed, &weights);
        add_experts(w, l->experts, normed, ids, weights);
    }
}

/* CUDA quantizes the experts' inputs into a buffer that only grows, and its kernel reads some kilobytes past
 * them, which faults if they end where that buffer does. A plain product has no such fault. So this runs one,
 * of a few weight rows by more inputs than any step has, which grows the buffer for good. */
bool grow_device_allocator(gpu_stage *g, error *err)
{
    tensor *weights = NULL;
    for (int layer = 0; layer < g->share->end_layer; layer++) {
        tensor *gate = g->layers[layer].experts.gate.values;
        weights = gate && ggml.is_quantized(gate->type) ? gate : weights;
    }
    if (!weights)
        return true;
    int64_t pairs = (int64_t)g->setting.plan->capacity.step_rows * g->setting.model->shape.experts_used;
    builder b = {.stage = g, .tensors = tensors_open(builder_bytes(8, 1)), .err = err};
    tensor *few = ggml.view_2d(b.tensors, weights, weights->ne[0], 32, weights->nb[1], 0);
    tensor *x =
        fresh(&b, ggml.new_tensor_2d(b.tensors, GGML_TYPE_F32, weights->ne[0], pairs + pairs / 128 + 16));
    product(&b, (gpu_matrix){few}, x, NULL, NULL);
    struct ggml_cgraph *graph = end_graph(&b);
    bool ok = b.failed || submit(g, graph, err); /* a device that cannot run it is not one that needs it */
    ggml.backend_synchronize(g->backend);
    ggml.free(b.tensors);
    return ok;
}
