#include "cli/demo.h"

#include "base/numbers.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool demo_find(file_path *found, const char *name, error *err)
{
    static const char *const FOLDERS[] = {".", LAGOON_DATA_FROM_PROGRAM}; /* as built, and as installed */
    file_path program, candidate;
    if (!realpath("/proc/self/exe", program.text))
        return fail(err, "cannot find this program's folder: %s", strerror(errno));
    const char *folder = dirname(program.text);
    for (int i = 0; i < COUNT_OF(FOLDERS); i++) {
        candidate = path_format("%s/%s/%s", folder, FOLDERS[i], name);
        if (realpath(candidate.text, found->text))
            return true;
    }
    return fail(err, "%s is missing; `make install` puts it there", candidate.text);
}
