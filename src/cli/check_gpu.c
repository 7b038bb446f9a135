/* Checks and rates each GPU's kernels. What it prints is meant to be pasted into a bug report. */
#include "cli/options/options.h"

bool check_gpu_main(const options *o, error *err)
{
    printf("lagoon " LAGOON_VERSION "\n");
    gpus_print_versions(stdout);
    return gpus_report(&o->chat.engine.gpus, stdout, err);
}
