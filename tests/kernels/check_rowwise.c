#include "check.h"

#include "base/numbers.h"

#include <math.h>
#include <string.h>

#define LENGTH 2048

/* Zeros and denormals, ordinary values, and what late layers really reach. */
static const float MAGNITUDES[] = {0, 1e-39f, 1e-3f, 1, 30, 200, 1e6f};

typedef struct {
    float *in, *other, *out;
    input_format format;
} row;

static void run_pack(const kernels *k, void *context)
{
    const row *r = context;
    k->pack[r->format](r->out, r->in, LENGTH);
}

static void run_norm(const kernels *k, void *context)
{
    const row *r = context;
    k->rms_norm(r->out, r->in, r->other, LENGTH, 1e-6f);
}

static void run_swiglu(const kernels *k, void *context)
{
    const row *r = context;
    memcpy(r->out, r->in, LENGTH * sizeof *r->out);
    k->swiglu(r->out, r->other, LENGTH, 0.7f);
}

static void check_magnitude(harness *h, float magnitude)
{
    row fast = {random_floats(h, LENGTH, magnitude), random_floats(h, LENGTH, 2),
                random_floats(h, LENGTH, 0)};
    row plain = {fast.in, fast.other, random_floats(h, LENGTH, 0)};
    run_norm(h->tested, &fast);
    run_norm(h->portable, &plain);
    expect(h, is_close(fast.out, plain.out, LENGTH, 1e-6), "rms_norm at %g", (double)magnitude);
    run_swiglu(h->tested, &fast);
    run_swiglu(h->portable, &plain);
    expect(h, is_close(fast.out, plain.out, LENGTH, 1e-6), "swiglu at %g", (double)magnitude);
    for (int i = 0; i < LENGTH; i++) /* groups of many sizes */
        fast.in[i] /= (float)(1 + i / 32 * 7 % 12);
    for (input_format format = INPUT_BF16; format <= INPUT_Q8_256; format++) {
        int length = format == INPUT_Q8_256 ? LENGTH : LENGTH - 96;
        size_t size = input_row_bytes(format, length);
        void *got = guarded(size), *expected = guarded(size);
        h->tested->pack[format](got, fast.in + LENGTH - length, length);
        h->portable->pack[format](expected, fast.in + LENGTH - length, length);
        expect(h, memcmp(got, expected, size) == 0, "pack to format %d at %g", format, (double)magnitude);
    }
    harness_release();
}

static void check_nan_survives(harness *h)
{
    float *in = random_floats(h, INPUT_BLOCK, 1);
    input_q8_32 fine;
    input_q8_256 coarse;
    in[37] = NAN;
    h->tested->pack[INPUT_Q8_32](&fine, in, INPUT_BLOCK);
    h->tested->pack[INPUT_Q8_256](&coarse, in, INPUT_BLOCK);
    expect(h, isnan(fine.scales[1]) && isnan(coarse.scale), "packing hides a NaN");
}

void check_rowwise(harness *h)
{
    for (int i = 0; i < COUNT_OF(MAGNITUDES); i++)
        check_magnitude(h, MAGNITUDES[i]);
    check_nan_survives(h);

    row r = {random_floats(h, LENGTH, 3), random_floats(h, LENGTH, 1), random_floats(h, LENGTH, 0),
             INPUT_Q8_32};
    time_both(h, "rms_norm", run_norm, &r, LENGTH, "value");
    time_both(h, "swiglu", run_swiglu, &r, LENGTH, "value");
    time_both(h, "pack in groups of 32", run_pack, &r, LENGTH, "value");
    r.format = INPUT_Q8_256;
    time_both(h, "pack in groups of 256", run_pack, &r, LENGTH, "value");
    harness_release();
}
