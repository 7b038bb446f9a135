/* Which devices are used, on made-up surveys. */
#include "unit.h"

#include "engine/gpu_selection.h"

#define RTX "NVIDIA GeForce RTX 4090"

static gpu_survey survey;

static void plug(const char *name, const char *description, const char *address, gpu_rank rank)
{
    found_gpu *d = &survey.all[survey.count++];
    *d = (found_gpu){.gpu = {name[0] == 'C' ? &CUDA_BACKEND : &GGML_BACKEND},
                     .planned = {.remote = name[0] == 'R'},
                     .rank = rank};
    snprintf(d->planned.name, sizeof d->planned.name, "%s", name);
    snprintf(d->description, sizeof d->description, "%s", description);
    snprintf(d->address, sizeof d->address, "%s", address);
}

static void assert_selects(gpu_choice choice, bool hides_nvidia, const char *expected)
{
    gpu_selection chosen;
    error err, names = {0};
    assert_true(gpu_select(&survey, &choice, hides_nvidia, &chosen, &err));
    for (int i = 0; i < chosen.count; i++)
        error_set(&names, "%s%s%s", names.message, i ? "," : "", survey.all[chosen.indices[i]].planned.name);
    assert_string_equal(names.message, expected);
}

TEST(each_card_once_and_workers_first)
{
    survey.count = 0;
    plug("CUDA0", RTX, "0000:01:00.0", GPU_DISCRETE);
    plug("RPC0", "10.0.0.2:50052", "", GPU_DISCRETE);
    plug("Vulkan0", RTX, "0000:01:00.0", GPU_DISCRETE);
    plug("Vulkan1", "AMD Radeon RX 7900 XTX", "0000:03:00.0", GPU_DISCRETE);
    plug("Vulkan2", "AMD Radeon Graphics", "0000:0e:00.0", GPU_INTEGRATED);
    assert_selects((gpu_choice){0}, false, "RPC0,CUDA0,Vulkan1");
    assert_selects((gpu_choice){.only_one = true, .main = 1}, false, "CUDA0");
    assert_selects((gpu_choice){.names = "Vulkan2, CUDA0"}, false, "Vulkan2,CUDA0");
}

TEST(a_card_without_an_address_is_known_by_its_name)
{
    survey.count = 0;
    plug("CUDA0", RTX, "0000:01:00.0", GPU_DISCRETE);
    plug("Vulkan0", "Microsoft Direct3D12 (" RTX ")", "", GPU_DISCRETE);
    plug("Vulkan1", "AMD Radeon RX 7900 XTX", "", GPU_DISCRETE);
    plug("Vulkan2", "AMD Radeon RX 7900 XTX", "", GPU_DISCRETE);
    assert_selects((gpu_choice){0}, false, "CUDA0,Vulkan1,Vulkan2");
}

TEST(vulkan_leaves_alone_a_card_that_is_hidden_from_cuda)
{
    survey.count = 0;
    plug("CUDA0", RTX, "0000:02:00.0", GPU_DISCRETE);
    plug("Vulkan0", RTX, "0000:01:00.0", GPU_DISCRETE);
    plug("Vulkan1", RTX, "0000:02:00.0", GPU_DISCRETE);
    assert_selects((gpu_choice){0}, false, "CUDA0,Vulkan0");
    assert_selects((gpu_choice){0}, true, "CUDA0");
    assert_selects((gpu_choice){.names = "Vulkan0"}, true, "Vulkan0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_card_once_and_workers_first),
        cmocka_unit_test(a_card_without_an_address_is_known_by_its_name),
        cmocka_unit_test(vulkan_leaves_alone_a_card_that_is_hidden_from_cuda),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
