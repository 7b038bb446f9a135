/* Container limits and plugged-in GPUs, on made-up trees in the folder that the command line names. */
#include "unit.h"

#include "base/files.h"
#include "base/machine.h"
#include "engine/unused_gpu.h"

#include <stdlib.h>

static const char *folder;

static void put(const char *tree, const char *name, const char *text)
{
    error err;
    file_path path = path_format("%s/%s/%s", folder, tree, name), parent = path;
    *strrchr(parent.text, '/') = 0;
    assert_true(folder_create(parent.text, 0700, &err));
    FILE *file = fopen(path.text, "w");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

static container_limits limits_of(const char *tree)
{
    return machine_container_limits(path_format("%s/%s", folder, tree).text);
}

TEST(version_2_takes_the_tightest_ancestor)
{
    put("v2", "proc/self/cgroup", "0::/pods/ours\n");
    put("v2", "sys/fs/cgroup/pods/ours/cpu.max", "max 100000\n");
    put("v2", "sys/fs/cgroup/pods/ours/memory.max", "max\n");
    put("v2", "sys/fs/cgroup/pods/other/cpu.max", "100000 100000\n");
    assert_int_equal(limits_of("v2").cores, SIZE_MAX);
    assert_int_equal(limits_of("v2").free_memory, SIZE_MAX);
    put("v2", "sys/fs/cgroup/cpu.max", "800000 100000\n");
    assert_int_equal(limits_of("v2").cores, 8);
    put("v2", "sys/fs/cgroup/pods/cpu.max", "350000 100000\n");
    put("v2", "sys/fs/cgroup/pods/memory.max", "9000\n");
    put("v2", "sys/fs/cgroup/pods/memory.stat", "anon 2000\nfile 5000\n");
    assert_int_equal(limits_of("v2").cores, 3);
    assert_int_equal(limits_of("v2").free_memory, 7000);
    put("v2", "sys/fs/cgroup/pods/ours/cpu.max", "50000 100000\n");
    assert_int_equal(limits_of("v2").cores, 1);
    put("v2", "sys/fs/cgroup/pods/memory.high", "max\n");
    assert_int_equal(limits_of("v2").free_memory, 7000);
    put("v2", "sys/fs/cgroup/pods/memory.high", "6000\n");
    assert_int_equal(limits_of("v2").free_memory, 4000);
}

/* Docker mounts the container's own group at the top, while the list gives its path on the host. */
TEST(version_1_finds_a_controller_among_others)
{
    put("v1", "proc/self/cgroup", "5:cpuset:/a\n4:cpuacct,cpu:/docker/ours\n3:memory:/docker/ours\n0::/\n");
    put("v1", "sys/fs/cgroup/cpu/a/cpu.cfs_quota_us", "50000\n");
    put("v1", "sys/fs/cgroup/cpu/a/cpu.cfs_period_us", "50000\n");
    put("v1", "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    put("v1", "sys/fs/cgroup/cpu/cpu.cfs_period_us", "50000\n");
    assert_int_equal(limits_of("v1").cores, SIZE_MAX);
    put("v1", "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "300000\n");
    put("v1", "sys/fs/cgroup/memory/memory.limit_in_bytes", "9000\n");
    put("v1", "sys/fs/cgroup/memory/memory.stat", "rss 1\ntotal_rss 4000\n");
    assert_int_equal(limits_of("v1").cores, 6);
    assert_int_equal(limits_of("v1").free_memory, 5000);
}

TEST(no_control_groups_mean_no_limits)
{
    assert_int_equal(limits_of("none").cores, SIZE_MAX);
    assert_int_equal(limits_of("none").free_memory, SIZE_MAX);
}

static void plug(const char *address, const char *class, const char *vendor, const char *video_memory)
{
    put("pci", path_format("sys/bus/pci/devices/%s/class", address).text, class);
    put("pci", path_format("sys/bus/pci/devices/%s/vendor", address).text, vendor);
    if (video_memory)
        put("pci", path_format("sys/bus/pci/devices/%s/mem_info_vram_total", address).text, video_memory);
}

/* NULL for no warning. */
static void assert_warning(const pci_gpu *plugged, const gpu_survey *found, const char *expected)
{
    error why;
    assert_int_equal(unused_gpu_explain(plugged, found, &why), expected != NULL);
    assert_true(!expected || (strstr(why.message, expected) && strstr(why.message, plugged->address)));
}

TEST(an_unused_gpu_gets_its_cause_and_the_fix)
{
    enum { IN_INTEL, GEFORCE, RADEON, IN_RYZEN, COUNT };
    plug("0000:00:02.0", "0x030000\n", "0x8086\n", NULL);
    plug("0000:01:00.0", "0x030200\n", "0x10de\n", NULL);
    plug("0000:01:00.1", "0x040300\n", "0x10de\n", NULL); /* its sound */
    plug("0000:02:00.0", "0x030000\n", "0x1a03\n", NULL); /* a server's console */
    plug("0000:03:00.0", "0x030000\n", "0x1002\n", "17163091968\n");
    plug("0000:0e:00.0", "0x038000\n", "0x1002\n", "536870912\n");
    pci_gpu plugged[8];
    assert_int_equal(pci_list_gpus(path_format("%s/none", folder).text, plugged, 8), 0);
    assert_int_equal(pci_list_gpus(path_format("%s/pci/sys", folder).text, plugged, 8), COUNT);

    static gpu_survey found = {.cuda_obstacle = {"no driver"}, .ggml_obstacle = {"no ggml"}};
    assert_warning(&plugged[GEFORCE], &found, "no driver");
    assert_warning(&plugged[IN_RYZEN], &found, "no ggml");
    found.cuda_obstacle = found.ggml_obstacle = (error){0};
    assert_warning(&plugged[GEFORCE], &found, "nvidia-smi");
    assert_warning(&plugged[IN_INTEL], &found, "mesa-vulkan-drivers");

    found.all[found.count++] = (found_gpu){.address = "0000:01:00.0"};
    assert_warning(&plugged[GEFORCE], &found, NULL);
    assert_warning(&plugged[IN_INTEL], &found, NULL);
    assert_warning(&plugged[IN_RYZEN], &found, NULL);
    assert_warning(&plugged[RADEON], &found, "AMD");
}

TEST(video_memory_is_read_from_the_stand_in_for_sysfs)
{
    put("video", "bus/pci/devices/0000:0e:00.0/mem_info_vram_total", "9000\n");
    put("video", "bus/pci/devices/0000:0e:00.0/mem_info_vram_used", "2000\n");
    assert_int_equal(setenv("LAGOON_SYSFS", path_format("%s/video", folder).text, 1), 0);
    assert_int_equal(machine_free_video_memory("0000:0e:00.0"), 7000);
    assert_int_equal(machine_free_video_memory("0000:01:00.0"), 0);
    assert_int_equal(unsetenv("LAGOON_SYSFS"), 0);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    folder = argv[1];
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_2_takes_the_tightest_ancestor),
        cmocka_unit_test(version_1_finds_a_controller_among_others),
        cmocka_unit_test(no_control_groups_mean_no_limits),
        cmocka_unit_test(an_unused_gpu_gets_its_cause_and_the_fix),
        cmocka_unit_test(video_memory_is_read_from_the_stand_in_for_sysfs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
