/* library.h - ggml's shared libraries, loaded at run time.
 *
 * The program then starts where they cannot: a package's ggml needs a newer C library than the program does,
 * and a machine with an NVIDIA card need not load it. Calls go through one table, so `ggml.add` is ggml's
 * `ggml_add`. The libraries stay loaded until the process ends. Any thread may call these. */
#pragma once

#include "base/error.h"

#include <ggml-alloc.h>
#include <ggml-backend.h>

/* Every function that we call, without its prefix. */
/* clang-format off */
#define EACH_GGML_CALL(CALL) \
    CALL(add) CALL(argsort_top_k) CALL(backend_alloc_buffer) CALL(backend_alloc_ctx_tensors) \
    CALL(backend_buffer_clear) CALL(backend_buffer_free) CALL(backend_buffer_get_alloc_size) \
    CALL(backend_buffer_get_base) CALL(backend_buffer_get_size) CALL(backend_buffer_set_usage) \
    CALL(backend_buft_alloc_buffer) CALL(backend_cpu_buffer_type) CALL(backend_dev_backend_reg) \
    CALL(backend_dev_count) CALL(backend_dev_get) CALL(backend_dev_get_props) \
    CALL(backend_dev_host_buffer_type) CALL(backend_dev_init) CALL(backend_dev_name) \
    CALL(backend_dev_supports_op) CALL(backend_free) CALL(backend_graph_compute_async) \
    CALL(backend_load_all_from_path) CALL(backend_reg_by_name) CALL(backend_reg_count) \
    CALL(backend_reg_dev_count) CALL(backend_reg_dev_get) CALL(backend_reg_get_proc_address) \
    CALL(backend_synchronize) CALL(backend_tensor_alloc) CALL(backend_tensor_get) \
    CALL(backend_tensor_get_async) CALL(backend_tensor_set) CALL(backend_tensor_set_async) \
    CALL(backend_view_init) CALL(build_forward_expand) CALL(clamp) CALL(cpy) CALL(div) CALL(dup_tensor) \
    CALL(flash_attn_ext) CALL(free) CALL(get_first_tensor) CALL(get_next_tensor) CALL(get_rows) \
    CALL(get_type_traits) CALL(graph_n_nodes) CALL(graph_node) CALL(graph_overhead_custom) CALL(init) \
    CALL(is_quantized) CALL(log_set) CALL(mean) CALL(mul) CALL(mul_mat) CALL(mul_mat_id) CALL(nbytes) \
    CALL(nelements) CALL(new_buffer) CALL(new_graph_custom) CALL(new_tensor_1d) CALL(new_tensor_2d) \
    CALL(new_tensor_3d) CALL(nrows) CALL(op_desc) CALL(permute) CALL(quantize_chunk) CALL(quantize_init) \
    CALL(quantize_requires_imatrix) CALL(repeat_4d) CALL(reset) CALL(reshape_2d) CALL(reshape_3d) \
    CALL(rms_norm) CALL(rope_ext) CALL(scale) CALL(set_abort_callback) CALL(set_output) CALL(set_rows) \
    CALL(sigmoid) CALL(softplus) CALL(status_to_string) CALL(sum_rows) CALL(swiglu_split) \
    CALL(tensor_overhead) CALL(type_name) CALL(version) CALL(view_1d) CALL(view_2d) CALL(view_3d)
/* clang-format on */

typedef struct {
#define GGML_FIELD(name) __typeof__ (&ggml_##name)(name);
    EACH_GGML_CALL(GGML_FIELD)
#undef GGML_FIELD
} ggml_library;

/* Filled by ggml_load, and constant from then on. */
extern ggml_library ggml;

/* Call it before anything else here, any number of times. The message names the cause and the remedy. */
bool ggml_load(error *err);

/* Loads ggml's own back ends, such as Vulkan, if they are plug-ins. That starts their drivers. */
void ggml_load_plugins(void);

/* Asks that a product, or an attention, keep its sums in f32. A device may otherwise use f16. */
void ggml_sum_in_f32(struct ggml_tensor *result);
