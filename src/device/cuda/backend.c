/* backend.c - our own kernels as an entry in the table of back ends: finding, measuring and
 * opening NVIDIA's cards.
 *
 * It owns the list of cards, which all engines in the process share. Whichever thread opens an engine or
 * lists the devices calls it, and a lock in `find` protects the list. */
#include "device/backend.h"
#include "base/numbers.h"
#include "device/cuda/check/check.h"
#include "device/cuda/image.h"
#include "device/cuda/probes.h"
#include "device/cuda/state.h"

#include <ctype.h>
#include <pthread.h>

/* Turing, the first whose tensor cores multiply bytes. */
#define OLDEST_ARCHITECTURE 75

static card cards[MAX_GPUS];

static const char *version(void)
{
    return cuda_image_description;
}

/* `asking` is a link with no stream, which serves only to keep the first failure of these questions. */
static int attribute(card_link *asking, CUdevice_attribute which)
{
    int value = 0;
    ORDER(asking, DeviceGetAttribute, &value, which, asking->card->device);
    return value;
}

static void describe_card(card_link *asking, int index)
{
    card *c = asking->card;
    snprintf(c->name, sizeof c->name, "CUDA%d", index);
    ORDER(asking, DeviceGet, &c->device, index);
    c->architecture = 10 * attribute(asking, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                      attribute(asking, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    c->multiprocessors = attribute(asking, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    c->is_integrated = attribute(asking, CU_DEVICE_ATTRIBUTE_INTEGRATED);
}

/* Asking for free memory needs a context, which itself takes some of the card's. So it is released again, in
 * case the card is not chosen. */
static void ask_for_memory(card_link *asking, found_gpu *d)
{
    CUcontext context = NULL;
    if (!ORDER(asking, DevicePrimaryCtxRetain, &context, asking->card->device))
        return;
    ORDER(asking, CtxSetCurrent, context);
    d->planned.free_memory = probe_free_memory(asking, &d->total_memory);
    driver.DevicePrimaryCtxRelease(asking->card->device);
}

/* False, with the reason in `obstacle`, for a card that cannot be used. */
static bool add_card(gpu_survey *s, int index, error *obstacle)
{
    card *c = &cards[index];
    card_link asking = {.card = c};
    if (!c->context) /* else it is described already, and other threads may be reading that */
        describe_card(&asking, index);
    found_gpu d = {.gpu = {&CUDA_BACKEND, c},
                   .planned = {.sizing = &CUDA_SIZING, .shared = c->is_integrated},
                   .rank = c->is_integrated ? GPU_INTEGRATED : GPU_DISCRETE};
    snprintf(d.planned.name, sizeof d.planned.name, "%s", c->name);
    ORDER(&asking, DeviceGetName, d.description, sizeof d.description, c->device);
    ORDER(&asking, DeviceGetPCIBusId, d.address, sizeof d.address, c->device);
    for (char *letter = d.address; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    if (!asking.failed && c->architecture < OLDEST_ARCHITECTURE)
        return fail(
            obstacle,
            "%s (%s) is sm_%d, and our kernels need sm_%d, as in an RTX 20 or later; for an older card, "
            "use Vulkan, which the packages have, as does a build with `make GGML=fetch`",
            c->name, d.description, c->architecture, OLDEST_ARCHITECTURE);
    ask_for_memory(&asking, &d);
    if (!asking.failed && s->count < MOST_FOUND)
        s->all[s->count++] = d;
    return link_is_sound(&asking, obstacle);
}

static bool find(gpu_survey *s, error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    int count = 0;
    (void)err;
    if (driver_load(&s->cuda_obstacle))
        driver.DeviceGetCount(&count);
    pthread_mutex_lock(&lock);
    for (int index = 0; index < min_int(count, MAX_GPUS); index++)
        if (!add_card(s, index, &s->cuda_obstacle))
            s->has_unusable_card = true;
    pthread_mutex_unlock(&lock);
    if (driver.version && !count && !driver.sees_no_card) /* a driver is installed, but cannot be used */
        s->has_unusable_card = true;
    return true;
}

static bool measure(void *handle, plan_gpu *described, error *err)
{
    card_link link;
    link_open(&link, handle);
    described->handoff_seconds = probe_round_trip(&link);
    described->upload_rate = probe_upload_rate(&link);
    described->read_rate = probe_read_rate(&link);
    bool ok = link_is_sound(&link, err);
    link_close(&link);
    return ok;
}

static stage *open_stage(void *handle, const stage_setting *setting, int index, host_experts *host,
                         error *err)
{
    stage *opened = cuda_stage_open(handle, setting, index, host, err);
    const cuda_stage *g = (const cuda_stage *)opened;
    if (!opened)
        return NULL;
    log_info("%s: %.2f MiB allocated of %.2f planned", g->link.card->name,
             (double)(g->link.allocated + g->refill_link.allocated) / MIB,
             (double)share_bytes(g->share) / MIB);
    if (g->worker && !g->waits_in_graphs)
        log_info("%s: this driver's graphs cannot wait for the CPU, so kernels are launched one by one",
                 g->link.card->name);
    return opened;
}

const backend CUDA_BACKEND = {"cuda", version, find, check_for_models, check_and_report, measure, open_stage};
