/* check_gpu.c - `lagoon check-gpu`: checks and times each GPU's kernels, in a form to paste into a
 * bug report. */
#include "cli/commands.h"

bool check_gpu_main(const gpu_choice *gpus, error *err)
{
    printf("lagoon " LAGOON_VERSION "\n");
    gpus_print_versions(stdout);
    return gpus_report(gpus, stdout, err);
}
