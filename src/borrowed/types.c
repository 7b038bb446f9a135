#include "borrowed/types.h"

#include "base/log.h"
#include "base/numbers.h"
#include "borrowed/codebooks.h"
#include "borrowed/guard.h"

#include <dlfcn.h>
#include <ggml-cpu.h>
#include <math.h>
#include <string.h>

/* Rows that stay in the first-level cache while the tokens pass. */
#define ROW_BLOCK 16
#define TOKEN_BLOCK 16
/* To check that ggml's blocks are no larger than we allow for. */
#define LONG_ROW 65536

static const struct ggml_type_traits_cpu *(*cpu_traits)(enum ggml_type type);

/* Packages are often built for the oldest CPUs, and ggml does not choose its kernels as it runs. */
static void warn_if_generic(void *library)
{
#ifdef __x86_64__
    int (*has_avx2)(void);
    void *entry = dlsym(library, "ggml_cpu_has_avx2");
    memcpy(&has_avx2, &entry, sizeof entry);
    if (has_avx2 && !has_avx2() && __builtin_cpu_supports("avx2"))
        log_warning(
            "this file's types run on ggml's kernels, and this ggml was built without AVX2, so they are "
            "several times slower than they could be; see \"Other types\" in docs/models.md");
#else
    (void)library;
#endif
}

/* The CPU's back end may be a plug-in, so its library is found through one of its functions. */
static bool find_cpu_library(void *unused, error *err)
{
    (void)unused;
    Dl_info found;
    if (ggml_backend_reg_count() == 0)
        ggml_backend_load_all();
    ggml_backend_reg_t cpu = ggml_backend_reg_by_name("CPU");
    void *known = cpu ? ggml_backend_reg_get_proc_address(cpu, "ggml_backend_set_n_threads") : NULL;
    void *library = known && dladdr(known, &found) ? dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *entry = library ? dlsym(library, "ggml_get_type_traits_cpu") : NULL;
    memcpy(&cpu_traits, &entry, sizeof entry);
    if (entry)
        warn_if_generic(library);
    return entry || fail(err, "which needs a ggml with its CPU back end");
}

/* Two of ggml's formats have f16 scales and sums, whose range Laguna's activations pass. So a row is first
 * scaled, exactly, by a power of two, and its header keeps the way back. */
static void pack(void *out, const float *in, int length, enum ggml_type format)
{
    float largest = 0, total = 0, scaled[INPUT_BLOCK];
    int exponent = 0;
    for (int i = 0; i < length; i++) {
        largest = fabsf(in[i]) > largest ? fabsf(in[i]) : largest;
        total += in[i] * 0; /* NaN if any value is not finite */
    }
    frexpf(largest > 1e-20f && total == 0 ? largest : 1, &exponent);
    float gain = total == 0 ? ldexpf(1, 10 - exponent) : 0, back = ldexpf(1, exponent - 10) + total;
    memcpy(out, &back, sizeof back);
    for (int at = 0; at < length; at += INPUT_BLOCK) {
        int count = min_int(INPUT_BLOCK, length - at);
        for (int i = 0; i < count; i++)
            scaled[i] = gain > 0 ? in[at + i] * gain : 0;
        cpu_traits(format)->from_float(scaled, (uint8_t *)out + BORROWED_HEADER + ggml_row_size(format, at),
                                       count);
    }
}

static void pack_q8_0(void *out, const float *in, int length)
{
    pack(out, in, length, GGML_TYPE_Q8_0);
}

static void pack_q8_1(void *out, const float *in, int length)
{
    pack(out, in, length, GGML_TYPE_Q8_1);
}

static void pack_q8_k(void *out, const float *in, int length)
{
    pack(out, in, length, GGML_TYPE_Q8_K);
}

static void matmul(const matmul_args *a)
{
    ggml_vec_dot_t dot = cpu_traits((enum ggml_type)a->type)->vec_dot;
    for (int tokens = 0; tokens < a->tokens; tokens += TOKEN_BLOCK)
        for (int rows = 0; rows < a->rows; rows += ROW_BLOCK)
            for (int t = tokens; t < min_int(tokens + TOKEN_BLOCK, a->tokens); t++) {
                const uint8_t *in = matmul_input(a, t);
                float back, sum, *out = matmul_output(a, t);
                memcpy(&back, in, sizeof back);
                for (int row = rows; row < min_int(rows + ROW_BLOCK, a->rows); row++) {
                    dot(a->cols, &sum, 0, a->weights + (size_t)row * a->row_bytes, 0, in + BORROWED_HEADER, 0,
                        1);
                    out[row] = a->accumulate ? out[row] + sum * back : sum * back;
                }
            }
}

static bool is_known(tensor_type type)
{
    enum ggml_type theirs = (enum ggml_type)type;
    return theirs < GGML_TYPE_COUNT && ggml_is_quantized(theirs) && ggml_get_type_traits(theirs)->to_float;
}

bool borrowed_kernel_add(kernels *k, tensor_type type, error *err)
{
    static const struct {
        enum ggml_type theirs;
        input_format ours;
        void (*pack)(void *out, const float *in, int length);
    } FORMATS[] = {{GGML_TYPE_Q8_0, INPUT_GGML_Q8_0, pack_q8_0},
                   {GGML_TYPE_Q8_1, INPUT_GGML_Q8_1, pack_q8_1},
                   {GGML_TYPE_Q8_K, INPUT_GGML_Q8_K, pack_q8_k}};
    if (is_known(type) && is_coded(type) && k->matmul_coded) {
        k->matmul[type] = coded_kernel(k, type, codebook_of(type));
        return true;
    }
    if (is_known(type) && !cpu_traits && !guard("ggml", find_cpu_library, NULL, &(bool){false}, err))
        return false;
    for (int i = 0; is_known(type) && i < COUNT_OF(FORMATS); i++)
        if (cpu_traits((enum ggml_type)type)->vec_dot_type == FORMATS[i].theirs &&
            BORROWED_HEADER + ggml_row_size(FORMATS[i].theirs, LONG_ROW) <=
                input_row_bytes(FORMATS[i].ours, LONG_ROW)) {
            k->matmul[type] = (matmul_kernel){matmul, FORMATS[i].ours};
            k->pack[FORMATS[i].ours] = FORMATS[i].pack;
            return true;
        }
    return fail(err, "which is not one for weights");
}

bool any_type_can_decode(tensor_type type)
{
    return is_own_type(type) || is_known(type);
}

void any_type_decode(float *out, tensor_type type, const uint8_t *row, int length)
{
    if (is_own_type(type))
        decode_row(out, type, row, length);
    else
        ggml_get_type_traits((enum ggml_type)type)->to_float(row, out, length);
}

bool any_type_prepare_encoding(tensor_type type, bool has_importance, error *err)
{
    if (encode_row(&(uint8_t){0}, type, &(float){0}, 0))
        return true;
    if (!is_known(type))
        return fail(err, "which is not one for weights");
    if (!has_importance && ggml_quantize_requires_imatrix((enum ggml_type)type))
        return fail(err, "which needs an importance matrix that covers it; give one with --imatrix");
    ggml_quantize_init((enum ggml_type)type);
    return true;
}

void any_type_encode(uint8_t *out, tensor_type type, const float *in, int length, const float *importance)
{
    if (!encode_row(out, type, in, length))
        ggml_quantize_chunk((enum ggml_type)type, in, out, 0, 1, length, importance);
}
