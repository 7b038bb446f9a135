/* backend.c - ggml as a back end: finding the devices that it reports, local ones and RPC workers'.
 *
 * Only this folder and convert/encoding_ggml.c use ggml. It is called at the start, by one thread. */
#include "base/machine.h"
#include "base/numbers.h"
#include "device/ggml/aborts.h"
#include "device/ggml/state.h"

#include <ctype.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static gpu_rank rank_of(enum ggml_backend_dev_type type)
{
    if (type == GGML_BACKEND_DEVICE_TYPE_GPU)
        return GPU_DISCRETE;
    return type == GGML_BACKEND_DEVICE_TYPE_IGPU ? GPU_INTEGRATED : GPU_IF_NAMED;
}

static void add_device(gpu_survey *s, ggml_backend_dev_t handle, bool remote)
{
    struct ggml_backend_dev_props p = {0};
    ggml.backend_dev_get_props(handle, &p);
    if (s->count == MOST_FOUND || p.type == GGML_BACKEND_DEVICE_TYPE_ACCEL)
        return;
    found_gpu *d = &s->all[s->count++];
    *d = (found_gpu){.gpu = {&GGML_BACKEND, handle},
                     .planned = {.sizing = &GGML_SIZING,
                                 .free_memory = p.memory_free,
                                 .shared = p.type != GGML_BACKEND_DEVICE_TYPE_GPU,
                                 .remote = remote},
                     .rank = rank_of(p.type),
                     .total_memory = p.memory_total};
    if (d->planned.shared && p.device_id)
        d->planned.own_memory = machine_free_video_memory(p.device_id);
    snprintf(d->planned.name, sizeof d->planned.name, "%s", p.name);
    snprintf(d->description, sizeof d->description, "%s", p.description);
    for (size_t i = 0; p.device_id && p.device_id[i] && i + 1 < sizeof d->address; i++)
        d->address[i] = (char)tolower((unsigned char)p.device_id[i]);
}

static bool add_worker(gpu_survey *s, span address, error *err)
{
    ggml_backend_reg_t rpc = ggml.backend_reg_by_name("RPC");
    void *entry = rpc ? ggml.backend_reg_get_proc_address(rpc, "ggml_backend_rpc_add_server") : NULL;
    ggml_backend_reg_t (*add_server)(const char *endpoint);
    if (!entry)
        return fail(err, "--rpc needs a ggml that was built with GGML_RPC=ON; see docs/gpus.md");
    char endpoint[300], *end = NULL;
    snprintf(endpoint, sizeof endpoint, "%.*s", (int)min_size(address.size, 256), address.data);
    const char *colon = strchr(endpoint, ':');
    long port = colon ? strtol(colon + 1, &end, 10) : 0;
    if (colon == endpoint || port < 1 || port > 65535 || *end)
        return fail(err, "--rpc takes HOST:PORT, not '%s'", endpoint);
    memcpy(&add_server, &entry, sizeof entry);
    signal(SIGPIPE, SIG_IGN); /* ggml writes to its sockets without MSG_NOSIGNAL */
    ggml_backend_reg_t worker = add_server(endpoint);
    if (!worker)
        return fail(err, "no RPC worker of this ggml's version answers at %s", endpoint);
    for (size_t i = 0; i < ggml.backend_reg_dev_count(worker); i++)
        add_device(s, ggml.backend_reg_dev_get(worker, i), true);
    return true;
}

static bool take_survey(void *context, error *err)
{
    gpu_survey *s = context;
    ggml_load_plugins();
    for (span list = span_of(s->workers ? s->workers : ""); list.size;)
        if (!add_worker(s, span_trim(span_take_until(&list, ',')), err))
            return false;
    for (size_t i = 0; i < ggml.backend_dev_count(); i++)
        add_device(s, ggml.backend_dev_get(i), false);
    return true;
}

static bool find(gpu_survey *s, error *err)
{
    int before = s->count;
    if (ggml_load(&s->ggml_obstacle) &&
        catch_abort("ggml", take_survey, s, &(bool){false}, &s->ggml_obstacle))
        return true;
    s->count = before;
    /* Without ggml the model can still run elsewhere, but not as the user asked if workers were named. */
    return !s->workers || fail(err, "%s", s->ggml_obstacle.message);
}

static const char *version(void)
{
    static _Thread_local error why;
    return ggml_load(&why) ? ggml.version() : why.message;
}

/* The library can be another than the one that we were built with. */
static stage *open_and_warn(void *handle, const stage_setting *setting, int index, host_experts *host,
                            error *err)
{
    if (strverscmp(ggml.version(), OLDEST_GGML) < 0)
        log_warning("%s runs on ggml %s, and none before " OLDEST_GGML
                    " has been tried; docs/gpus.md says how to get "
                    "a later one",
                    ggml.backend_dev_name(handle), ggml.version());
    return open_stage(handle, setting, index, host, err);
}

const backend GGML_BACKEND = {"ggml", version, find, .measure = measure_device, .open = open_and_warn};
