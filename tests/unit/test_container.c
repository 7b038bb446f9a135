/* Container limits, on made-up trees in the folder that the command line names. */
#include "unit.h"

#include "base/files.h"
#include "base/machine.h"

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

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    folder = argv[1];
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_2_takes_the_tightest_ancestor),
        cmocka_unit_test(version_1_finds_a_controller_among_others),
        cmocka_unit_test(no_control_groups_mean_no_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
