/* rating.c - watches a sample model's launches, with a timed event on either side of each. The least
 * work that a launch has to do follows from its arguments, and over its time that gives a rate to hold
 * against a ceiling. */
#include "device/cuda/check/rating.h"

#include "base/numbers.h"
#include "device/cuda/check/sample.h"
#include "device/cuda/probes.h"

#include <stdlib.h>

/* 512 rows give each of 64 experts as many as a step of 2,048 gives each of S's 256. */
static const sample_sizes LIKE_S = {.hidden = 3072,
                                    .kv_heads = 8,
                                    .heads = {48, 72},
                                    .window = 512,
                                    .width = 1024,
                                    .experts = 64,
                                    .used = 10,
                                    .vocabulary = 16384,
                                    .context = 32768,
                                    .step_rows = 512};
/* For a card with little memory free, or so slow that the other would take hours. */
static const sample_sizes SMALL = {.hidden = 256,
                                   .kv_heads = 1,
                                   .heads = {2, 2},
                                   .window = 48,
                                   .width = 256,
                                   .experts = 4,
                                   .used = 2,
                                   .vocabulary = 64,
                                   .context = 512,
                                   .step_rows = 20};
/* What LIKE_S needs: bytes, and multiply-adds a second. */
#define LEAST_FREE (3 * GIB)
#define LEAST_MULTIPLY_RATE 1e12
#define DECODED_TOKENS 3
#define MOST_LAUNCHES 1024

/* The least that a launch has to do: read so many bytes, or else make so many
 * multiply-adds. The other is 0. */
typedef struct {
    double bytes, products;
    int type; /* of its weights or keys; negative for none */
} work;

typedef struct {
    launch_watcher watcher; /* first, so that the two pointers convert */
    const sample *sample;
    double read_rate, multiply_rates[2]; /* the ceilings; multiply-adds of bytes, and then of halves */
    int *sink;                           /* on the card, for probe_keep_busy */
    int count;                           /* of `launches` */
    struct {
        CUevent began, ended;
        kernel_id kernel;
        work work;
    } launches[MOST_LAUNCHES];
    bool is_shown[KERNEL_COUNT][TYPE_ID_LIMIT + 1]; /* [kernel][work's type + 1] */
} rating;

static double bytes_of(const card_matrix *m)
{
    return m->rows ? (double)m->rows * (double)type_row_bytes((tensor_type)m->type, (size_t)m->cols) : 0;
}

/* A narrow launch is held to reading its pages, and a wide one to its two products. `seen` is about the mean
 * number of cells that a row sees. */
static work attention_work(const sample *s, const attend_args_on_card *a, bool narrow)
{
    const card_kv *kv = &a->store.kv;
    int rows = a->store.rows, seen = min_int(s->sequences.all[0].length - rows / 2, kv->window);
    return narrow ? (work){(double)seen * kv->kv_heads * kv->head_bytes / PAGE, 0, kv->types[KV_KEYS]}
                  : (work){0, 2.0 * seen * rows * a->group * kv->kv_heads * HEAD, kv->types[KV_KEYS]};
}

/* `arguments` is viewed as each type that it could be, and `kernel` says which view is right. Decoding is
 * timed with one row, which reads `used` experts. */
static work product_work(const sample *s, kernel_id kernel, const void *arguments)
{
    const project_args *p = arguments;
    const expand_args *e = arguments;
    const contract_args *c = arguments;
    const multiply_args *m = arguments;
    const card_matrix *first = arguments; /* all of them start with one */
    double bytes = bytes_of(first), used = s->sizes.used;
    switch (kernel) {
    case KERNEL_project_few:
        return (work){bytes + bytes_of(&p->matrices[1]) + bytes_of(&p->matrices[2]) +
                          bytes_of(&p->matrices[3]),
                      0, first->type};
    case KERNEL_route_few: return (work){bytes, 0, first->type};
    case KERNEL_expand_few: return (work){2 * (bytes + used * bytes_of(&e->gate[ROUTED])), 0, first->type};
    case KERNEL_contract_few: return (work){bytes + used * bytes_of(&c->down[ROUTED]), 0, first->type};
    default: return (work){0, (first->data ? 1 : used) * m->rows * first->rows * first->cols, first->type};
    }
}

static work work_of(const rating *r, kernel_id kernel, const void *arguments)
{
    const cuda_stage *g = r->sample->stage;
    const finish_args *f = arguments;
    const merge_args *m = arguments;
    double rows = g->form.rows, row = (double)g->shape->hidden * sizeof(float), bytes = 0;
    switch (kernel) {
    case KERNEL_attend_narrow:
    case KERNEL_attend_wide: return attention_work(r->sample, arguments, kernel == KERNEL_attend_narrow);
    case KERNEL_finish_rows: bytes = rows * row * (2 + f->common_parts + (f->routed ? f->used : 0)); break;
    case KERNEL_merge_partitions:
        bytes = rows * m->heads * m->partitions * (double)sizeof(partition_sum);
        break;
    case KERNEL_store_kv: bytes = rows * g->shape->kv_heads * KV_SIDES * HEAD * (double)sizeof(float); break;
    case KERNEL_choose_experts: bytes = rows * g->shape->experts * (double)sizeof(float); break;
    case KERNEL_batch_pairs: bytes = rows * g->shape->experts_used * (double)sizeof(card_choice); break;
    case KERNEL_publish_rows: bytes = rows * row; break;
    case KERNEL_arrange_weights: bytes = 2.0 * ((const arrange_args *)arguments)->parcel_bytes; break;
    default: return product_work(r->sample, kernel, arguments);
    }
    return (work){bytes, 0, -1};
}

/* Creates the event when it is first used. */
static void record(card_link *link, CUevent *event)
{
    if (*event || ORDER(link, EventCreate, event, CU_EVENT_DEFAULT))
        ORDER(link, EventRecord, *event, link->stream);
}

static void before(launch_watcher *self, card_link *link)
{
    rating *r = (rating *)self;
    if (r->count < MOST_LAUNCHES)
        record(link, &r->launches[r->count].began);
}

static void after(launch_watcher *self, card_link *link, kernel_id kernel, const void *arguments)
{
    rating *r = (rating *)self;
    const cuda_stage *g = r->sample->stage;
    bool is_streamed =
        kernel >= KERNEL_multiply_f32 && kernel <= KERNEL_multiply_rare_twice &&
        ((const multiply_args *)arguments)->routing.homes == homes_of(g, g->shape->layer_count);
    /* A streamed launch has only some of the pairs, and the host does not know how many,
     * so it is left out. */
    if (r->count == MOST_LAUNCHES || is_streamed)
        return;
    record(link, &r->launches[r->count].ended);
    r->launches[r->count].kernel = kernel;
    r->launches[r->count++].work = work_of(r, kernel, arguments);
}

/* Prints one line for all launches with the kernel and type of launch `first`, unless there has been one. */
static void show_kernel(rating *r, card_link *link, int first, FILE *to)
{
    kernel_id kernel = r->launches[first].kernel;
    work total = {.type = r->launches[first].work.type};
    double seconds = 0;
    int count = 0;
    if (r->is_shown[kernel][total.type + 1])
        return;
    r->is_shown[kernel][total.type + 1] = true;
    for (int i = first; i < r->count; i++) {
        float milliseconds = 0;
        if (r->launches[i].kernel != kernel || r->launches[i].work.type != total.type)
            continue;
        ORDER(link, EventElapsedTime, &milliseconds, r->launches[i].began, r->launches[i].ended);
        seconds += milliseconds / 1e3;
        total.bytes += r->launches[i].work.bytes;
        total.products += r->launches[i].work.products;
        count++;
    }
    bool halves = kernel == KERNEL_attend_wide || (total.type >= 0 && type_is_float((tensor_type)total.type));
    double rate = (total.bytes + total.products) / seconds;
    fprintf(to, "  %-20s %-8s %10.1f us %9.1f %-6s %5.1f%% of %s\n", kernel_name(kernel),
            total.type < 0 ? "" : type_find((uint32_t)total.type)->name, seconds / count * 1e6,
            total.products > 0 ? 2 * rate / 1e12 : rate / 1e9, total.products > 0 ? "TOP/s" : "GB/s",
            100 * rate / (total.products > 0 ? r->multiply_rates[halves] : r->read_rate),
            total.products > 0 ? "tensor rate" : "bandwidth");
}

/* Times `steps` steps of `rows` rows. Before each, the card is kept busy for about 3 ms, so that the launches
 * are queued by the time it gets to them, and no time counts in which it waited for the host. */
static bool time_steps(rating *r, sample *s, int steps, int rows, FILE *to, error *err)
{
    card_link *link = &s->stage->link;
    /* Seconds for every warp of the probe's grid, 4 blocks to a multiprocessor, to make one product. */
    double each = 4.0 * link->card->multiprocessors * ROW_WARPS * BAND * 8 * GROUP / r->multiply_rates[0];
    r->count = 0;
    for (int i = 0; i < steps; i++) {
        link->watcher = NULL;
        probe_keep_busy(link, r->sink, (size_t)(3e-3 / each));
        link->watcher = &r->watcher;
        if (!sample_step(s, rows, err))
            return false;
    }
    for (int i = 0; i < r->count; i++)
        show_kernel(r, link, i, to);
    return link_is_sound(link, err);
}

static bool rate_type(rating *r, card *c, sample_sizes sizes, tensor_type type, tensor_type kv_type, FILE *to,
                      error *err)
{
    if (type_is_float(type)) /* fewer experts, so that they fit in about the same memory */
        sizes.experts = max_int(sizes.experts / 4, sizes.used);
    /* One type has an expert in RAM, so that the kernels of the hand-off and of streaming are timed too. */
    sizes.cached = type == TYPE_Q5_K ? sizes.experts - 1 : 0;
    sample *s = sample_open(c, &sizes, &type, 1, (tensor_type[]){kv_type, kv_type}, NULL, err);
    if (!s)
        return false;
    r->sample = s;
    /* Jump to near the end of the context. The pages before it are left as zeros. */
    sequences_resume(&s->sequences, 0, 0, sizes.context - 2 * sizes.step_rows - 2 * DECODED_TOKENS);
    /* A kernel's first launch can be slow, so one step of each size is not timed. */
    bool ok = sample_step(s, sizes.step_rows, err) && sample_step(s, 1, err) &&
              time_steps(r, s, 1, sizes.step_rows, to, err) && time_steps(r, s, DECODED_TOKENS, 1, to, err);
    sample_close(s);
    return ok;
}

static bool rate_all(rating *r, card_link *link, FILE *to, error *err)
{
    static const tensor_type TYPES[] = {TYPE_Q4_K, TYPE_Q8_0, TYPE_Q6_K,   TYPE_Q5_K, TYPE_F16,
                                        TYPE_BF16, TYPE_F32,  TYPE_IQ4_XS, TYPE_NVFP4};
    static const tensor_type KV_TYPES[] = {TYPE_F16, TYPE_Q8_0, TYPE_Q4_0};
    size_t total, free = probe_free_memory(link, &total);
    r->read_rate = probe_read_rate(link);
    r->multiply_rates[0] = probe_multiply_rate(link, false);
    r->multiply_rates[1] = probe_multiply_rate(link, true);
    r->sink = link_allocate(link, sizeof *r->sink);
    double upload_rate = probe_upload_rate(link), round_trip = probe_round_trip(link);
    if (!link_is_sound(link, err))
        return false;
    bool like_s = free >= LEAST_FREE && r->multiply_rates[0] >= LEAST_MULTIPLY_RATE;
    const sample_sizes *sizes = like_s ? &LIKE_S : &SMALL;
    fprintf(
        to,
        "Ceilings: memory %.1f GB/s, uploads %.1f GB/s, tensor cores %.1f TOP/s in int8 and %.1f in f16\n",
        r->read_rate / 1e9, upload_rate / 1e9, 2 * r->multiply_rates[0] / 1e12,
        2 * r->multiply_rates[1] / 1e12);
    fprintf(to, "A launch and a wait take %.0f us. Graphs %s wait for the CPU.\n", round_trip * 1e6,
            probe_waits_in_graphs(link->card) ? "can" : "cannot");
    fprintf(to, "Speed of a launch, on %s layers at depth %d, in steps of %d rows and of 1:\n",
            like_s ? "S's" : "small", sizes->context, sizes->step_rows);
    for (int i = 0; i < COUNT_OF(TYPES); i++)
        if (!rate_type(r, link->card, *sizes, TYPES[i], KV_TYPES[i % COUNT_OF(KV_TYPES)], to, err))
            return false;
    return true;
}

bool rate_kernels(card *c, FILE *to, error *err)
{
    card_link link;
    rating *r = calloc(1, sizeof *r);
    if (!r)
        return fail(err, "not enough memory to rate %s", c->name);
    r->watcher = (launch_watcher){before, after};
    link_open(&link, c);
    bool ok = rate_all(r, &link, to, err);
    for (int i = 0; i < MOST_LAUNCHES && r->launches[i].ended && !link.is_hung; i++) {
        driver.EventDestroy(r->launches[i].began);
        driver.EventDestroy(r->launches[i].ended);
    }
    link_close(&link);
    free(r);
    return ok;
}
