/* measure.c - the two speeds of a GPU that decide how it shares experts with the CPU: a handoff's time, and
 * the rate of uploads.
 *
 * The thread that makes the plan calls it, before any stage is open. It frees all that it allocates. */
#include "base/clock.h"
#include "base/numbers.h"
#include "device/ggml/aborts.h"
#include "device/ggml/state.h"

#include <math.h>

enum { HANDOFF_VALUES = 4096, HANDOFF_ROUNDS = 20, UPLOAD_ROUNDS = 3 };
#define UPLOAD_BYTES (16 * MIB)

typedef struct {
    ggml_backend_dev_t device;
    plan_gpu *described;
} measuring;

/* `graph` is one trivial operation, so a round through it is all overhead. `large` and `host` have
 * UPLOAD_BYTES each. The quickest round counts. */
static void time_device(plan_gpu *described, ggml_backend_t runner, struct ggml_cgraph *graph, tensor *large,
                        void *host)
{
    tensor *result = ggml.graph_node(graph, ggml.graph_n_nodes(graph) - 1);
    double handoff = INFINITY, upload = INFINITY;
    memset(host, 0, UPLOAD_BYTES);
    for (int round = 0; round < HANDOFF_ROUNDS; round++) {
        double started = clock_seconds();
        ggml.backend_tensor_set(result->src[0], host, 0, ggml.nbytes(result));
        ggml.backend_graph_compute_async(runner, graph);
        ggml.backend_tensor_get_async(runner, result, host, 0, ggml.nbytes(result));
        ggml.backend_synchronize(runner);
        handoff = fmin(handoff, clock_seconds() - started);
    }
    for (int round = 0; round < UPLOAD_ROUNDS; round++) {
        double started = clock_seconds();
        ggml.backend_tensor_set_async(runner, large, host, 0, UPLOAD_BYTES);
        ggml.backend_synchronize(runner);
        upload = fmin(upload, clock_seconds() - started);
    }
    described->handoff_seconds = 2 * handoff; /* a layer is cut in two places */
    described->upload_rate = UPLOAD_BYTES / upload;
}

static bool measure(void *context, error *err)
{
    const measuring *m = context;
    ggml_backend_t runner = ggml.backend_dev_init(m->device, NULL);
    struct ggml_context *c = tensors_open(8 * ggml.tensor_overhead() + ggml.graph_overhead_custom(8, false));
    struct ggml_cgraph *graph = ggml.new_graph_custom(c, 8, false);
    ggml.build_forward_expand(graph, ggml.scale(c, ggml.new_tensor_1d(c, GGML_TYPE_F32, HANDOFF_VALUES), 2));
    tensor *large = ggml.new_tensor_1d(c, GGML_TYPE_I8, UPLOAD_BYTES);
    ggml_backend_buffer_t on_device = runner ? ggml.backend_alloc_ctx_tensors(c, runner) : NULL;
    ggml_backend_buffer_t on_host = mirror_allocate(m->device, UPLOAD_BYTES);
    bool ok = on_device && on_host;
    if (ok)
        time_device(m->described, runner, graph, large, ggml.backend_buffer_get_base(on_host));
    ggml.backend_buffer_free(on_host);
    ggml.backend_buffer_free(on_device);
    ggml.free(c);
    ggml.backend_free(runner);
    return ok || fail(err, "cannot start the device");
}

bool measure_device(void *handle, plan_gpu *described, error *err)
{
    return catch_abort(described->name, measure, &(measuring){handle, described}, &(bool){false}, err);
}
