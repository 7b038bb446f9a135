/* machine.c - hwloc knows the cores and NUMA nodes. Limits and free memory come from the kernel's text files:
 * /proc/meminfo, and those of control groups in both versions, since a system can mix the two. */
#include "base/machine.h"

#include "base/buffer.h"
#include "base/files.h"
#include "base/numbers.h"

#include <hwloc.h>
#include <stdlib.h>

#define UNKNOWN SIZE_MAX

size_t machine_read_number(const char *folder, const char *name, const char *label)
{
    buffer text = {0};
    error ignored;
    size_t value = UNKNOWN;
    if (buffer_read_file(&text, path_format("%s/%s", folder, name).text, MIB, &ignored) && text.data) {
        const char *at = strstr(text.data, label);
        char *end = NULL;
        long long number = at ? strtoll(at + strlen(label), &end, 0) : -1;
        if (number >= 0 && end != at + strlen(label))
            value = (size_t)number;
    }
    buffer_free(&text);
    return value;
}

/* A group's path, from the line of /proc/self/cgroup that lists `controller`. A line is ID:CONTROLLERS:PATH,
 * and version 2's lists "". */
static span group_path(span lines, const char *controller)
{
    while (lines.size) {
        span line = span_take_until(&lines, '\n');
        span_take_until(&line, ':');
        span controllers = span_take_until(&line, ':');
        do {
            if (span_is(span_take_until(&controllers, ','), controller))
                return line;
        } while (controllers.size);
    }
    return (span){0};
}

/* The least value of `limit` over this process's control group and its ancestors. */
static size_t tightest(const char *root, const char *controller, size_t (*limit)(const char *folder))
{
    buffer groups = {0};
    error ignored;
    size_t least = UNKNOWN;
    buffer_read_file(&groups, path_format("%s/proc/self/cgroup", root).text, MIB, &ignored);
    span group = group_path(buffer_span(&groups), controller);
    while (span_starts_with(group, span_of("/"))) {
        file_path folder =
            path_format("%s/sys/fs/cgroup/%s%.*s", root, controller, (int)group.size, group.data);
        least = min_size(least, limit(folder.text));
        if (span_is(group, "/"))
            break;
        group.size = max_size(span_find_last(group, span_of("/")), 1); /* its parent */
    }
    buffer_free(&groups);
    return least;
}

/* What is left of a limit; all of it if the use is not known. */
static size_t room(size_t limit, size_t used)
{
    return limit == UNKNOWN || used == UNKNOWN ? limit : limit - min_size(used, limit);
}

/* Only anonymous memory counts as used, since the kernel drops a group's cached files to make room. */
static size_t memory_room_v2(const char *folder)
{
    /* Past memory.high nothing fails, but the group is throttled and its weights are pushed out. */
    size_t limit = min_size(machine_read_number(folder, "memory.max", ""),
                            machine_read_number(folder, "memory.high", ""));
    return room(limit, machine_read_number(folder, "memory.stat", "anon "));
}

static size_t memory_room_v1(const char *folder)
{
    return room(machine_read_number(folder, "memory.limit_in_bytes", ""),
                machine_read_number(folder, "memory.stat", "total_rss "));
}

/* The group may run for `quota` microseconds in each `period`. */
static size_t whole_cores(size_t quota, size_t period)
{
    return quota == UNKNOWN || period == UNKNOWN || period == 0 ? UNKNOWN : max_size(quota / period, 1);
}

/* cpu.max holds the quota, a space and the period. */
static size_t cpu_quota_v2(const char *folder)
{
    return whole_cores(machine_read_number(folder, "cpu.max", ""),
                       machine_read_number(folder, "cpu.max", " "));
}

static size_t cpu_quota_v1(const char *folder)
{
    return whole_cores(machine_read_number(folder, "cpu.cfs_quota_us", ""),
                       machine_read_number(folder, "cpu.cfs_period_us", ""));
}

container_limits machine_container_limits(const char *root)
{
    return (container_limits){
        .cores = min_size(tightest(root, "", cpu_quota_v2), tightest(root, "cpu", cpu_quota_v1)),
        .free_memory =
            min_size(tightest(root, "", memory_room_v2), tightest(root, "memory", memory_room_v1))};
}

size_t machine_free_memory(void)
{
    size_t kib = machine_read_number("/proc", "meminfo", "MemAvailable:");
    return min_size(kib == UNKNOWN ? UNKNOWN : kib * 1024, machine_container_limits("").free_memory);
}

size_t machine_free_video_memory(const char *pci_address)
{
    file_path device = path_format("%s/bus/pci/devices/%s", machine_sysfs(), pci_address);
    size_t left = room(machine_read_number(device.text, "mem_info_vram_total", ""),
                       machine_read_number(device.text, "mem_info_vram_used", ""));
    return left == UNKNOWN ? 0 : left;
}

/* NULL on failure. */
static hwloc_topology_t load_whole_topology(void)
{
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0)
        return NULL;
    /* The x86 component would move this thread to each processor in turn, to ask CPUID what sysfs says. */
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM);
    if (hwloc_topology_load(topology) != 0) {
        hwloc_topology_destroy(topology);
        return NULL;
    }
    return topology;
}

/* The part of the machine that this thread may run on, which the caller destroys. NULL if it is not known.
 * Loading reads several files for each processor, so it is done once and kept for the life of the process. */
static hwloc_topology_t allowed_topology(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static hwloc_topology_t whole;
    hwloc_topology_t topology;
    pthread_mutex_lock(&lock);
    if (!whole)
        whole = load_whole_topology();
    bool copied = whole && hwloc_topology_dup(&topology, whole) == 0;
    pthread_mutex_unlock(&lock);
    if (!copied)
        return NULL;
    hwloc_cpuset_t allowed = hwloc_bitmap_alloc();
    if (allowed && hwloc_get_cpubind(topology, allowed, HWLOC_CPUBIND_THREAD) == 0)
        hwloc_topology_restrict(topology, allowed, 0);
    hwloc_bitmap_free(allowed);
    return topology;
}

/* Adds the first node of each group of cores, which is its ordinary memory. Further nodes of the same cores,
 * and nodes with no cores that we may use, are left out. */
static void find_local_nodes(hwloc_topology_t topology, hwloc_nodeset_t nodes)
{
    for (hwloc_obj_t node = NULL; (node = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_NUMANODE, node));)
        if (!hwloc_bitmap_iszero(node->cpuset) &&
            !(node->prev_cousin && hwloc_bitmap_intersects(node->cpuset, node->prev_cousin->cpuset)))
            hwloc_bitmap_set(nodes, node->os_index);
}

int machine_interleave_memory(void)
{
    const int flags = HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET;
    hwloc_topology_t topology = allowed_topology();
    hwloc_nodeset_t nodes = hwloc_bitmap_alloc();
    hwloc_membind_policy_t policy;
    int count = 0;
    if (topology && nodes && hwloc_get_membind(topology, nodes, &policy, flags) == 0 &&
        policy == HWLOC_MEMBIND_FIRSTTOUCH) {
        hwloc_bitmap_zero(nodes);
        find_local_nodes(topology, nodes);
        if (hwloc_bitmap_weight(nodes) > 1 &&
            hwloc_set_membind(topology, nodes, HWLOC_MEMBIND_INTERLEAVE, flags) == 0)
            count = hwloc_bitmap_weight(nodes);
    }
    hwloc_bitmap_free(nodes);
    if (topology)
        hwloc_topology_destroy(topology);
    return count;
}

int machine_cores(void)
{
    hwloc_topology_t topology = allowed_topology();
    int cores = topology ? hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_CORE) : 0;
    if (topology)
        hwloc_topology_destroy(topology);
    return (int)min_size((size_t)max_int(cores, 1), machine_container_limits("").cores);
}

bool machine_pin_threads(const pthread_t *threads, int count)
{
    hwloc_topology_t topology = count ? allowed_topology() : NULL;
    bool bound = topology && hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_CORE) == count + 1;
    for (int i = 0; bound && i < count; i++) {
        hwloc_obj_t core = hwloc_get_obj_by_type(topology, HWLOC_OBJ_CORE, (unsigned)i + 1);
        bound = hwloc_set_thread_cpubind(topology, threads[i], core->cpuset, 0) == 0;
    }
    if (topology)
        hwloc_topology_destroy(topology);
    return bound;
}

const char *machine_sysfs(void)
{
    const char *other = getenv("LAGOON_SYSFS");
    return other ? other : "/sys";
}
