/* Downloads a model, or its newer revision, and prints where it is. */
#include "cli/options/options.h"

bool pull_main(const options *o, error *err)
{
    file_path found;
    hub_request wanted = o->hub;
    wanted.model = o->operands[0];
    if (!wanted.model)
        return fail(err, "name the model: xs, s, or OWNER/NAME[:QUANT]");
    return hub_get(&wanted, true, &found, err) && puts(found.text) >= 0;
}
