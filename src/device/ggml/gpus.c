/* Finding devices. The defaults are llama.cpp's: workers first, each GPU once, and an integrated one only if
 * there is no other. */
#include "device/ggml/gpus.h"

#include "base/machine.h"
#include "base/numbers.h"
#include "device/ggml/guard.h"

#include <ggml-backend.h>
#include <signal.h>
#include <stdlib.h>

#define MAX_DEVICES 64

typedef struct {
    ggml_backend_dev_t handle;
    struct ggml_backend_dev_props properties;
    bool remote;
} found_device;

typedef struct {
    const gpu_choice *choice;
    int count;
    found_device devices[MAX_DEVICES];
} survey;

const char *gpus_library_version(void)
{
    return ggml_version();
}

static void add_device(survey *s, ggml_backend_dev_t handle, bool remote)
{
    found_device found = {.handle = handle, .remote = remote};
    ggml_backend_dev_get_props(handle, &found.properties);
    if (s->count < MAX_DEVICES && found.properties.type != GGML_BACKEND_DEVICE_TYPE_ACCEL)
        s->devices[s->count++] = found;
}

static bool add_worker(survey *s, span address, error *err)
{
    ggml_backend_reg_t rpc = ggml_backend_reg_by_name("RPC");
    void *entry = rpc ? ggml_backend_reg_get_proc_address(rpc, "ggml_backend_rpc_add_server") : NULL;
    ggml_backend_reg_t (*add_server)(const char *endpoint);
    if (!entry)
        return fail(err, "--rpc needs a ggml that was built with GGML_RPC=ON");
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
    for (size_t i = 0; i < ggml_backend_reg_dev_count(worker); i++)
        add_device(s, ggml_backend_reg_dev_get(worker, i), true);
    return true;
}

static bool take_survey(void *context, error *err)
{
    survey *s = context;
    if (ggml_backend_reg_count() == 0) /* a ggml whose back ends are plug-ins */
        ggml_backend_load_all();
    for (span list = span_of(s->choice->workers ? s->choice->workers : ""); list.size;)
        if (!add_worker(s, span_trim(span_take_until(&list, ',')), err))
            return false;
    for (size_t i = 0; i < ggml_backend_dev_count(); i++)
        add_device(s, ggml_backend_dev_get(i), false);
    return true;
}

static bool is_default(const survey *s, const found_device *d)
{
    enum ggml_backend_dev_type type = d->properties.type;
    for (const found_device *other = s->devices; other < s->devices + s->count; other++) {
        const char *id = d->properties.device_id, *other_id = other->properties.device_id;
        if (other < d && id && other_id && strcmp(id, other_id) == 0)
            return false; /* the same card through a second back end */
        if (type == GGML_BACKEND_DEVICE_TYPE_IGPU && other->properties.type == GGML_BACKEND_DEVICE_TYPE_GPU &&
            !other->remote)
            return false;
    }
    return type == GGML_BACKEND_DEVICE_TYPE_GPU || type == GGML_BACKEND_DEVICE_TYPE_IGPU;
}

static void use(const found_device *d, plan_machine *machine, gpu **handles)
{
    plan_gpu *described = &machine->gpus[machine->gpu_count];
    *described = (plan_gpu){.free_memory = d->properties.memory_free,
                            .shared = d->properties.type != GGML_BACKEND_DEVICE_TYPE_GPU,
                            .remote = d->remote};
    if (described->shared && d->properties.device_id)
        described->own_memory = machine_free_video_memory(d->properties.device_id);
    snprintf(described->name, sizeof described->name, "%s", d->properties.name);
    handles[machine->gpu_count++] = (gpu *)d->handle;
}

static bool use_named(const survey *s, span name, plan_machine *machine, gpu **handles, error *err)
{
    for (int i = 0; i < machine->gpu_count; i++)
        if (span_is(name, machine->gpus[i].name))
            return fail(err, "--device names %s twice", machine->gpus[i].name);
    for (int i = 0; i < s->count && machine->gpu_count < MAX_GPUS; i++)
        if (span_is(name, s->devices[i].properties.name)) {
            use(&s->devices[i], machine, handles);
            return true;
        }
    error_set(err, "there is no device '%.*s'; --device takes none", SPAN_ARGS(name));
    for (int i = 0; i < s->count; i++)
        error_set(err, "%s, %s", err->message, s->devices[i].properties.name);
    return false;
}

bool gpus_find(const gpu_choice *choice, plan_machine *machine, gpu **handles, error *err)
{
    survey s = {.choice = choice};
    machine->gpu_count = 0;
    if (choice->names && strcmp(choice->names, "none") == 0)
        return true;
    if (!guard("ggml", take_survey, &s, &(bool){false}, err))
        return false;
    for (span list = span_of(choice->names ? choice->names : ""); list.size;)
        if (!use_named(&s, span_trim(span_take_until(&list, ',')), machine, handles, err))
            return false;
    for (int i = 0; !choice->names && i < s.count && machine->gpu_count < MAX_GPUS; i++)
        if (is_default(&s, &s.devices[i]))
            use(&s.devices[i], machine, handles);
    if (choice->only_one && machine->gpu_count) {
        if (choice->main >= machine->gpu_count)
            return fail(err, "--main-gpu is %d, but the last GPU is %d", choice->main,
                        machine->gpu_count - 1);
        machine->gpus[0] = machine->gpus[choice->main];
        handles[0] = handles[choice->main];
        machine->gpu_count = 1;
    }
    return true;
}

bool gpus_print(const gpu_choice *choice, FILE *to, error *err)
{
    survey s = {.choice = choice};
    if (!guard("ggml", take_survey, &s, &(bool){false}, err))
        return false;
    fprintf(to, "Available devices:\n");
    for (const found_device *d = s.devices; d < s.devices + s.count; d++)
        fprintf(to, "  %s: %s (%zu MiB, %zu MiB free)%s\n", d->properties.name, d->properties.description,
                d->properties.memory_total / MIB, d->properties.memory_free / MIB,
                is_default(&s, d) ? "" : ", used only if named");
    return true;
}
