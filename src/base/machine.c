#include "base/machine.h"

#include "base/buffer.h"
#include "base/numbers.h"

#include <hwloc.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define UNKNOWN SIZE_MAX

/* The number that follows `label` in a kernel file; UNKNOWN if there is none, as for a limit of "max". */
static size_t read_number(const char *folder, const char *name, const char *label)
{
    char path[PATH_MAX];
    buffer text = {0};
    error ignored;
    size_t value = UNKNOWN;
    if (snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path &&
        buffer_read_file(&text, path, MIB, &ignored) && text.data) {
        const char *at = strstr(text.data, label);
        char *end = NULL;
        long long number = at ? strtoll(at + strlen(label), &end, 10) : -1;
        if (number >= 0 && end != at + strlen(label))
            value = (size_t)number;
    }
    buffer_free(&text);
    return value;
}

/* The least value of `limit` over this process's control group and its ancestors. `marker` starts the
 * group's path in /proc/self/cgroup. */
static size_t tightest(const char *mount, const char *marker, size_t (*limit)(const char *folder))
{
    buffer groups = {0};
    error ignored;
    size_t least = UNKNOWN;
    buffer_puts(&groups, "\n");
    buffer_read_file(&groups, "/proc/self/cgroup", MIB, &ignored);
    const char *group = groups.data ? strstr(groups.data, marker) : NULL;
    if (group) {
        char folder[PATH_MAX];
        group += strlen(marker);
        snprintf(folder, sizeof folder, "%s%.*s", mount, (int)strcspn(group, "\n"), group);
        for (char *end = folder + strlen(folder); end >= folder + strlen(mount); end = strrchr(folder, '/')) {
            *end = 0;
            least = min_size(least, limit(folder));
        }
    }
    buffer_free(&groups);
    return least;
}

static size_t room(size_t limit, size_t used)
{
    return limit == UNKNOWN || used == UNKNOWN ? limit : limit - min_size(used, limit);
}

static size_t memory_room_v2(const char *folder)
{
    return room(read_number(folder, "memory.max", ""), read_number(folder, "memory.stat", "anon "));
}

static size_t memory_room_v1(const char *folder)
{
    return room(read_number(folder, "memory.limit_in_bytes", ""),
                read_number(folder, "memory.stat", "total_rss "));
}

static size_t cpu_quota_v2(const char *folder)
{
    size_t quota = read_number(folder, "cpu.max", ""), period = read_number(folder, "cpu.max", " ");
    return quota == UNKNOWN || period == UNKNOWN || period == 0 ? UNKNOWN : quota / period;
}

size_t machine_free_memory(void)
{
    size_t kib = read_number("/proc", "meminfo", "MemAvailable:");
    return min_size(kib == UNKNOWN ? UNKNOWN : kib * 1024,
                    min_size(tightest("/sys/fs/cgroup", "\n0::", memory_room_v2),
                             tightest("/sys/fs/cgroup/memory", ":memory:", memory_room_v1)));
}

size_t machine_free_video_memory(const char *pci_address)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "/sys/bus/pci/devices/%s", pci_address);
    size_t left =
        room(read_number(folder, "mem_info_vram_total", ""), read_number(folder, "mem_info_vram_used", ""));
    return left == UNKNOWN ? 0 : left;
}

/* The part of the machine that this process may run on. NULL if it is not known. */
static hwloc_topology_t load_topology(void)
{
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0)
        return NULL;
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    hwloc_topology_set_flags(topology,
                             HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM | HWLOC_TOPOLOGY_FLAG_RESTRICT_TO_CPUBINDING);
    if (hwloc_topology_load(topology) == 0)
        return topology;
    hwloc_topology_destroy(topology);
    return NULL;
}

/* Each group of cores' first node, which is its ordinary memory. */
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
    hwloc_topology_t topology = load_topology();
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
    hwloc_topology_t topology = load_topology();
    int cores = topology ? hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_CORE) : 0;
    if (topology)
        hwloc_topology_destroy(topology);
    size_t quota = tightest("/sys/fs/cgroup", "\n0::", cpu_quota_v2);
    return (int)max_size(min_size((size_t)max_int(cores, 1), quota), 1);
}
