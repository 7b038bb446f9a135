/* pull.c - `lagoon pull`: downloads a model, or its newer revision, and prints where it is. */
#include "cli/commands.h"

bool pull_main(const hub_request *wanted, error *err)
{
    file_path found;
    if (!wanted->model)
        return fail(err, "name the model: xs, s, or OWNER/NAME[:QUANT]");
    return hub_get(wanted, true, &found, err) && puts(found.text) >= 0;
}
