/* A stand-in for libcuda.so.1, which the linker puts behind dlopen. It is stricter than the real one:
 * whatever that would refuse, or do slowly, or do right only by luck, ends the process here.
 *
 * LAGOON_EMULATED_GPUS is each card's MiB. LAGOON_EMULATED_SM is their architecture, 86 by default, and
 * LAGOON_EMULATED_MULTIPROCESSORS how many of those they report, 4 by default. */
#include "device/cuda/driver.h"

#include "base/numbers.h"
#include "streams.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MOST_CARDS 16
#define MOST_FUNCTIONS 64
/* What is really left on a card with the fault "crowded". */
#define CROWDED_BYTES (32 * MIB)

struct CUfunc_st {
    const emulated_kernel *kernel;
    CUcontext context;
    size_t shared_limit;
};

struct CUctx_st {
    size_t total, used, peak;
    int holders;
    struct CUfunc_st functions[MOST_FUNCTIONS];
};

static struct CUctx_st cards[MOST_CARDS];
static int card_count;
static _Thread_local CUcontext current;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int setting(const char *variable, int usual)
{
    const char *chosen = getenv(variable);
    return chosen ? (int)strtol(chosen, NULL, 10) : usual;
}

static int architecture(void)
{
    return setting("LAGOON_EMULATED_SM", 86);
}

static int multiprocessors(void)
{
    return setting("LAGOON_EMULATED_MULTIPROCESSORS", 4);
}

static void *pointer(CUdeviceptr address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* Takes the lock, and returns this thread's card, which must be the stream's if there is one. */
static int enter(CUstream s)
{
    pthread_mutex_lock(&lock);
    if (!current || !current->holders || (s && &cards[s->card] != current))
        caught("calls the driver without the right context");
    return (int)(current - cards);
}

static CUresult leave(CUresult result)
{
    pthread_mutex_unlock(&lock);
    return result;
}

static CUresult give(CUstream s, const work *w)
{
    stream_give(s, w);
    return leave(CUDA_SUCCESS);
}

static void require_memory(const void *address, size_t bytes, bool on_card)
{
    const region *r = region_of(address, bytes);
    if (on_card ? !r || r->kind != ON_CARD || &cards[r->card] != current : !r || r->kind == ON_CARD)
        caught(on_card ? "copies or clears past an allocation on the card"
                       : "copies from or to memory that is not pinned");
}

static void print_peaks(void)
{
    for (int i = 0; i < card_count; i++)
        fprintf(stderr, "emulator: CUDA%d held at most %zu bytes\n", i, cards[i].peak);
}

static CUresult Init(unsigned flags)
{
    char *rest = getenv("LAGOON_EMULATED_GPUS");
    for (card_count = 0; rest && *rest && card_count < MOST_CARDS; rest += *rest != 0)
        cards[card_count++].total = strtoul(rest, &rest, 10) * MIB;
    if (getenv("LAGOON_EMULATED_TRACE"))
        atexit(print_peaks);
    return flags ? CUDA_ERROR_INVALID_VALUE : card_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

static CUresult GetErrorString(CUresult result, const char **text)
{
    *text = result == CUDA_ERROR_OUT_OF_MEMORY   ? "out of memory"
            : result == CUDA_ERROR_NOT_SUPPORTED ? "operation not supported"
                                                 : "unspecified launch failure";
    return CUDA_SUCCESS;
}

static CUresult DeviceGetCount(int *count)
{
    *count = card_count;
    return CUDA_SUCCESS;
}

static CUresult DeviceGet(CUdevice *device, int index)
{
    *device = index;
    return CUDA_SUCCESS;
}

static CUresult DeviceGetName(char *name, int size, CUdevice device)
{
    snprintf(name, (size_t)size, "Emulated card %d", device);
    return CUDA_SUCCESS;
}

static CUresult DeviceGetPCIBusId(char *address, int size, CUdevice device)
{
    snprintf(address, (size_t)size, "FFFF:%02X:00.0", (unsigned)device);
    return CUDA_SUCCESS;
}

static CUresult DeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device)
{
    (void)device;
    switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = architecture() / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = architecture() % 10; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = multiprocessors(); break;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED: *value = architecture() == 121; break;
    default: caught("asks for an attribute that the emulator does not have");
    }
    return CUDA_SUCCESS;
}

static CUresult DevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    pthread_mutex_lock(&lock);
    *context = &cards[device];
    cards[device].holders++;
    return leave(CUDA_SUCCESS);
}

static CUresult DevicePrimaryCtxRelease(CUdevice device)
{
    pthread_mutex_lock(&lock);
    cards[device].holders--;
    return leave(CUDA_SUCCESS);
}

static CUresult CtxSetCurrent(CUcontext context)
{
    current = context;
    return CUDA_SUCCESS;
}

static CUresult ModuleLoadData(CUmodule *module, const void *image)
{
    static const uint32_t FAT_BINARY = 0xba55ed50;
    enter(NULL);
    if (memcmp(image, &FAT_BINARY, sizeof FAT_BINARY) != 0 || (uintptr_t)image % 8)
        caught("loads something that is not an aligned fat binary");
    *module = (CUmodule)current;
    return leave(CUDA_SUCCESS);
}

static CUresult ModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    const emulated_kernel *all = architecture() == 75 ? TURING_KERNELS : LATER_KERNELS;
    for (int i = 0; all[i].name; i++)
        if (strcmp(all[i].name, name) == 0) {
            *function = &((CUcontext)module)->functions[i];
            **function = (struct CUfunc_st){&all[i], (CUcontext)module, 48 << 10};
            return CUDA_SUCCESS;
        }
    return CUDA_ERROR_NOT_FOUND;
}

static CUresult FuncSetAttribute(CUfunction function, CUfunction_attribute which, int value)
{
    if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > 64 << 10)
        caught("asks for more shared memory than Turing has");
    function->shared_limit = (size_t)value;
    return CUDA_SUCCESS;
}

static CUresult MemGetInfo(size_t *free, size_t *total)
{
    enter(NULL);
    *total = current->total;
    *free = current->total - current->used;
    return leave(CUDA_SUCCESS);
}

static size_t as_allocated(size_t bytes)
{
    return round_up(bytes, bytes > MIB ? 2 * MIB : 512);
}

static CUresult MemAlloc(CUdeviceptr *address, size_t bytes)
{
    int card = enter(NULL);
    if (current->used + as_allocated(bytes) > (fault_is_on("crowded") ? CROWDED_BYTES : current->total))
        return leave(CUDA_ERROR_OUT_OF_MEMORY);
    region r = {fenced_allocate(bytes, is_hollow(bytes)), bytes, ON_CARD, card};
    region_add(r);
    current->used += as_allocated(bytes);
    current->peak = max_size(current->peak, current->used);
    *address = (uintptr_t)r.start;
    return leave(CUDA_SUCCESS);
}

static CUresult MemHostAlloc(void **address, size_t bytes, unsigned flags)
{
    enter(NULL);
    if (!(flags & CU_MEMHOSTALLOC_DEVICEMAP) || fault_is_on("no-pinned-memory"))
        return leave(CUDA_ERROR_OUT_OF_MEMORY);
    *address = fenced_allocate(bytes, is_hollow(bytes));
    region_add((region){*address, bytes, PINNED});
    return leave(CUDA_SUCCESS);
}

static CUresult MemHostRegister(void *address, size_t bytes, unsigned flags)
{
    enter(NULL);
    if (regions_overlap(address, bytes) || ((uintptr_t)address | bytes) % (size_t)sysconf(_SC_PAGESIZE))
        caught("pins part of a page, or a page twice");
    if (fault_is_on("no-pinning") || flags || madvise(address, bytes, MADV_POPULATE_WRITE) != 0)
        return leave(CUDA_ERROR_NOT_SUPPORTED);
    region_add((region){address, bytes, REGISTERED});
    return leave(CUDA_SUCCESS);
}

/* As in the real driver, this first waits for all of the card's work. */
static CUresult release(void *address, memory_kind kind)
{
    int card = enter(NULL);
    const region *r = region_of(address, 1);
    if (!r || r->start != address || r->kind != kind)
        caught("frees what it has not allocated");
    streams_finish(card);
    current->used -= kind == ON_CARD ? as_allocated(r->bytes) : 0;
    region_remove(r);
    return leave(CUDA_SUCCESS);
}

static CUresult MemFree(CUdeviceptr address)
{
    return release(pointer(address), ON_CARD);
}

static CUresult MemFreeHost(void *address)
{
    return release(address, PINNED);
}

static CUresult MemHostUnregister(void *address)
{
    return release(address, REGISTERED);
}

/* It does not wait for our streams, which are all of the kind that does not block. */
static CUresult MemcpyDtoH(void *to, CUdeviceptr from, size_t bytes)
{
    int card = enter(NULL);
    require_memory(pointer(from), bytes, true);
    memory_expose(card, true);
    memcpy(to, pointer(from), bytes);
    memory_expose(card, false);
    return leave(CUDA_SUCCESS);
}

static CUresult copy(CUstream s, void *to, const void *from, size_t bytes, bool to_card)
{
    enter(s);
    require_memory(to, bytes, to_card);
    require_memory(from, bytes, !to_card);
    return give(s, &(work){.kind = COPY, .to = to, .from = from, .bytes = bytes});
}

static CUresult MemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream s)
{
    return copy(s, pointer(to), from, bytes, true);
}

static CUresult MemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream s)
{
    return copy(s, to, pointer(from), bytes, false);
}

static CUresult MemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream s)
{
    enter(s);
    require_memory(pointer(to), bytes, true);
    return give(s, &(work){.kind = CLEAR, .to = pointer(to), .bytes = bytes, .value = value});
}

/* The host's own memory would work here and fault on a card, so any word that points into it is refused.
 * A count that is followed by stale padding is told from a pointer by being small. */
static void check_pointers(const work *w)
{
    for (size_t at = 0; at + sizeof(void *) <= w->kernel->argument_bytes; at += sizeof(void *)) {
        uint8_t *address;
        memcpy(&address, w->arguments + at, sizeof address);
        if ((uintptr_t)address >> 46 && (uint32_t)(uintptr_t)address >> 16 && !region_of(address, 0) &&
            msync(address - (uintptr_t)address % (size_t)sysconf(_SC_PAGESIZE), 1, MS_ASYNC) == 0)
            caught("gives %s a pointer to memory that is not pinned, at byte %zu", w->kernel->name, at);
    }
}

static CUresult LaunchKernel(CUfunction f, unsigned x, unsigned y, unsigned z, unsigned threads,
                             unsigned threads_y, unsigned threads_z, unsigned shared_bytes, CUstream s,
                             void **arguments, void **extra)
{
    work w = {
        .kind = LAUNCH, .kernel = f->kernel, .grid = {x, y, z}, .threads = threads, .bytes = shared_bytes};
    enter(s);
    if (!x || x > INT32_MAX || !y || y > 65535 || !z || z > 65535 || threads > f->kernel->most_threads ||
        threads % LANES || threads_y * threads_z != 1 || shared_bytes > f->shared_limit ||
        f->context != current || extra || f->kernel->argument_bytes > sizeof w.arguments)
        caught("launches %s past a limit: %u x %u x %u blocks of %u threads, with %u shared bytes",
               f->kernel->name, x, y, z, threads, shared_bytes);
    memcpy(w.arguments, arguments[0], f->kernel->argument_bytes);
    check_pointers(&w);
    return give(s, &w);
}

static CUresult StreamCreate(CUstream *s, unsigned flags)
{
    *s = stream_new(enter(NULL));
    return leave(flags == CU_STREAM_NON_BLOCKING ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED);
}

static CUresult StreamDestroy(CUstream s)
{
    enter(s);
    return leave(CUDA_SUCCESS);
}

static CUresult query(CUstream s, uint64_t place)
{
    if (s->capture)
        caught("asks about a stream while it captures a graph");
    if (fault_is_on("lost"))
        return CUDA_ERROR_LAUNCH_FAILED;
    return !fault_is_on("hung") && stream_advance(s, place) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

static CUresult StreamQuery(CUstream s)
{
    enter(s);
    CUresult result = query(s, s->given);
    if (result == CUDA_SUCCESS)
        stream_trace(s);
    return leave(result);
}

static CUresult StreamWaitEvent(CUstream s, CUevent event, unsigned flags)
{
    enter(s);
    if (!event->stream || flags)
        return leave(flags ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS);
    return give(s, &(work){.kind = WAIT_FOR_STREAM, .other = event->stream, .value = event->place});
}

static CUresult StreamWaitValue32(CUstream s, CUdeviceptr address, cuuint32_t value, unsigned flags)
{
    enter(s);
    require_memory(pointer(address), sizeof value, false);
    if (flags != CU_STREAM_WAIT_VALUE_GEQ || fault_is_on("no-stream-waits"))
        return leave(CUDA_ERROR_NOT_SUPPORTED);
    return give(s, &(work){.kind = WAIT_FOR_VALUE, .from = pointer(address), .value = value});
}

static void *zeroed(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        caught("has no memory for the emulator");
    return memory;
}

static CUresult StreamBeginCapture(CUstream s, CUstreamCaptureMode mode)
{
    enter(s);
    if (s->capture || mode == CU_STREAM_CAPTURE_MODE_GLOBAL)
        caught("captures twice, or in a mode that other threads would break");
    s->capture = zeroed(sizeof *s->capture);
    return leave(CUDA_SUCCESS);
}

static CUresult StreamEndCapture(CUstream s, CUgraph *graph)
{
    enter(s);
    *graph = s->capture;
    s->capture = NULL;
    return leave(CUDA_SUCCESS);
}

static CUresult EventCreate(CUevent *event, unsigned flags)
{
    enter(NULL);
    *event = zeroed(sizeof **event);
    (*event)->is_timed = !(flags & CU_EVENT_DISABLE_TIMING);
    return leave(CUDA_SUCCESS);
}

static CUresult EventDestroy(CUevent event)
{
    pthread_mutex_lock(&lock);
    for (work *w = event->stream ? event->stream->queue.first : NULL; w; w = w->next)
        w->event = w->event == event ? NULL : w->event;
    free(event);
    return leave(CUDA_SUCCESS);
}

static CUresult EventRecord(CUevent event, CUstream s)
{
    enter(s);
    event->stream = s;
    event->place = s->given + 1;
    return give(s, &(work){.kind = RECORD, .event = event->is_timed ? event : NULL});
}

static CUresult EventQuery(CUevent event)
{
    enter(event->stream);
    return leave(event->stream ? query(event->stream, event->place) : CUDA_SUCCESS);
}

static CUresult EventElapsedTime(float *milliseconds, CUevent began, CUevent ended)
{
    enter(ended->stream);
    if (!began->is_timed || !ended->is_timed || !ended->stream || ended->stream->done < ended->place)
        caught("asks for the time of an event that has none yet");
    *milliseconds = (float)(1e3 * (ended->seconds - began->seconds));
    return leave(CUDA_SUCCESS);
}

static CUresult GraphInstantiateWithFlags(CUgraphExec *ready, CUgraph graph, unsigned long long flags)
{
    CUgraph copied = zeroed(sizeof *copied);
    for (const work *w = graph->first; w; w = w->next)
        graph_append(copied, w);
    *ready = (CUgraphExec)copied;
    return flags ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

static CUresult GraphLaunch(CUgraphExec ready, CUstream s)
{
    enter(s);
    for (const work *w = ((CUgraph)ready)->first; w; w = w->next)
        stream_give(s, w);
    s->graphs++;
    return leave(CUDA_SUCCESS);
}

static CUresult GraphDestroy(CUgraph graph)
{
    graph_free(graph);
    return CUDA_SUCCESS;
}

static CUresult GraphExecDestroy(CUgraphExec ready)
{
    return GraphDestroy((CUgraph)ready);
}

static CUresult get_version(int *version)
{
    *version = fault_is_on("old-driver") ? 11040 : CUDA_VERSION;
    return CUDA_SUCCESS;
}

/* The table has the driver's own types, so the compiler checks each stand-in against them. */
static CUresult get_address(const char *name, void **entry, int version, cuuint64_t flags,
                            CUdriverProcAddressQueryResult *status)
{
#define STAND_IN(name, version) name,
#define NAME_OF(name, version) "cu" #name,
    static const cuda_driver STAND_INS = {EACH_DRIVER_CALL(STAND_IN)};
    static const char *const NAMES[] = {EACH_DRIVER_CALL(NAME_OF)};
    (void)flags;
    (void)status;
    for (int i = 0; i < COUNT_OF(NAMES) && version == DRIVER_ABI; i++)
        if (strcmp(name, NAMES[i]) == 0)
            memcpy(entry, (const char *)&STAND_INS + (size_t)i * sizeof *entry, sizeof *entry);
    return CUDA_SUCCESS;
}

void *__real_dlopen(const char *name, int flags), *__wrap_dlopen(const char *name, int flags);
void *__real_dlsym(void *library, const char *name), *__wrap_dlsym(void *library, const char *name);

void *__wrap_dlopen(const char *name, int flags)
{
    if (!name || strcmp(name, "libcuda.so.1") != 0)
        return __real_dlopen(name, flags);
    return fault_is_on("no-driver") ? NULL : cards;
}

void *__wrap_dlsym(void *library, const char *name)
{
    static const struct {
        PFN_cuDriverGetVersion_v2020 version;
        PFN_cuGetProcAddress_v12000 address;
    } EXPORTS = {get_version, get_address};
    void *entry = NULL;
    if (library != cards)
        return __real_dlsym(library, name);
    if (strcmp(name, "cuDriverGetVersion") == 0)
        memcpy(&entry, &EXPORTS.version, sizeof entry);
    else if (strcmp(name, "cuGetProcAddress_v2") == 0)
        memcpy(&entry, &EXPORTS.address, sizeof entry);
    return entry;
}
