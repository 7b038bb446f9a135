/* builder.c - a context keeps its tensors in the order that they were made, so a graph is simply all that
 * came after the last one. */
#include "device/ggml/builder.h"

#include "base/numbers.h"

/* On an overflow the builder fails, but `t` still gets an address, so that callers need not check. */
static tensor *place_next(builder *b, tensor *t, ggml_backend_buffer_t memory, size_t *used)
{
    if (t->view_src) /* some operations work in place in one version of ggml and not in another */
        return t;
    size_t bytes = ggml.backend_buffer_get_alloc_size(memory, t);
    if (*used + bytes > ggml.backend_buffer_get_size(memory)) {
        error_set(b->err, "%s needs more scratch memory than was planned; lower -ub", ggml.op_desc(t));
        b->failed = true;
        *used = 0;
    }
    t->buffer = memory;
    t->data = (char *)ggml.backend_buffer_get_base(memory) + *used;
    *used += round_up(bytes, GPU_ALIGNMENT);
    return t;
}

tensor *fresh(builder *b, tensor *t)
{
    return place_next(b, t, b->stage->compute, &b->compute_used);
}

tensor *exchanged(builder *b, tensor *t)
{
    return place_next(b, t, b->stage->exchange.on_device, &b->exchange_used);
}

tensor *over(tensor *t, const tensor *old)
{
    t->buffer = old->view_src ? old->view_src->buffer : old->buffer;
    t->data = old->data;
    return t;
}

tensor *carried(builder *b, tensor *t)
{
    ggml.set_output(t); /* so that no fusion leaves it unwritten */
    return over(ggml.dup_tensor(b->tensors, t), t);
}

bool is_cuda_or_rocm(const gpu_stage *g)
{
    return strncmp(g->name, "CUDA", 4) == 0 || strncmp(g->name, "ROCm", 4) == 0;
}

/* Multiplies a product in place by its matrix's scale, or with `ids` by each chosen expert's. */
static tensor *scaled(builder *b, tensor *results, tensor *scale, tensor *ids)
{
    size_t mark = b->compute_used;
    if (ids) { /* each row of `ids` picks from its own copy */
        tensor *copies = fresh(b, ggml.repeat_4d(b->tensors, scale, 1, scale->ne[1], ids->ne[1], 1));
        scale = fresh(b, ggml.get_rows(b->tensors, copies, ids));
    }
    b->compute_used = mark;
    return over(ggml.mul(b->tensors, results, scale), results);
}

tensor *product(builder *b, gpu_matrix weights, tensor *x, tensor *ids, const tensor *place)
{
    tensor *w = weights.values;
    tensor *t = ids ? ggml.mul_mat_id(b->tensors, w, x, ids) : ggml.mul_mat(b->tensors, w, x);
    bool is_router = !ids && w->type == GGML_TYPE_F32; /* rounding would change its choices */
    /* Ask for f32 sums. A scaled matrix needs them, since its results are thousands of times too large until
     * they are scaled, and pass the f16 range. F16 weights get them too, but not on CUDA and ROCm, which
     * would first copy the whole matrix as f32. */
    if (is_router || weights.scale || (w->type == GGML_TYPE_F16 && !is_cuda_or_rocm(b->stage)))
        ggml_sum_in_f32(t);
    b->work += (double)ggml.nelements(t) * (double)w->ne[0];
    t = place ? over(t, place) : fresh(b, t);
    return weights.scale ? scaled(b, t, weights.scale, ids) : t;
}

tensor *normalised(builder *b, tensor *x, tensor *weights, const tensor *place)
{
    tensor *unit = ggml.rms_norm(b->tensors, x, b->stage->setting.model->shape.epsilon);
    unit = place ? over(unit, place) : fresh(b, unit);
    return over(ggml.mul(b->tensors, unit, weights), unit);
}

static tensor *next_tensor(const builder *b, tensor *t)
{
    return t ? ggml.get_next_tensor(b->tensors, t) : ggml.get_first_tensor(b->tensors);
}

/* A graph also counts the weights and inputs that its operations read. */
static size_t graph_capacity(size_t tensors)
{
    return 2 * tensors + 16;
}

static void check_support(builder *b, const tensor *t)
{
    if (b->failed || ggml.backend_dev_supports_op(b->stage->device, t))
        return;
    bool is_attention = t->op == GGML_OP_FLASH_ATTN_EXT;
    const tensor *operand = is_attention ? t->src[1] : t->src[0]; /* the keys, or a product's weights */
    error_set(b->err, "it cannot run %s on %s values%s", ggml.op_desc(t), ggml.type_name(operand->type),
              is_attention ? "; give -ctk and -ctv the same type, or f16"
                           : " of this size; -dev none runs on the CPU");
    b->failed = true;
}

struct ggml_cgraph *end_graph(builder *b)
{
    size_t count = 0;
    for (tensor *t = next_tensor(b, b->last_in_graph); t; t = next_tensor(b, t))
        if (t->op != GGML_OP_NONE)
            count++;
    b->work = 0;
    if (count == 0)
        return NULL;
    struct ggml_cgraph *graph = ggml.new_graph_custom(b->tensors, graph_capacity(count), false);
    for (tensor *t = next_tensor(b, b->last_in_graph); t; t = next_tensor(b, t)) {
        b->last_in_graph = t;
        if (t->view_src)
            ggml.backend_view_init(t);
        if (t->op == GGML_OP_NONE)
            continue;
        ggml.build_forward_expand(graph, t);
        check_support(b, t);
    }
    return graph;
}

bool submit(gpu_stage *g, struct ggml_cgraph *graph, error *err)
{
    enum ggml_status status =
        graph ? ggml.backend_graph_compute_async(g->backend, graph) : GGML_STATUS_SUCCESS;
    return status == GGML_STATUS_SUCCESS || fail(err, "the device failed: %s", ggml.status_to_string(status));
}

size_t builder_bytes(size_t tensors, size_t graphs)
{
    /* A graph's tables are rounded up to a prime, which can double them. */
    return tensors * ggml.tensor_overhead() + 2 * ggml.graph_overhead_custom(graph_capacity(tensors), false) +
           graphs * 2 * ggml.graph_overhead_custom(graph_capacity(0), false);
}
