#include "cli/demo.h"

#include "base/numbers.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *demo_path(error *err)
{
    static const char *const FOLDERS[] = {".", LAGOON_DATA_FROM_PROGRAM}; /* as built, and as installed */
    static char found[PATH_MAX];
    char program[PATH_MAX], candidate[2 * PATH_MAX];
    if (!realpath("/proc/self/exe", program)) {
        error_set(err, "cannot find this program's folder: %s", strerror(errno));
        return NULL;
    }
    const char *folder = dirname(program);
    for (int i = 0; i < COUNT_OF(FOLDERS); i++) {
        snprintf(candidate, sizeof candidate, "%s/%s/demo.gguf", folder, FOLDERS[i]);
        if (realpath(candidate, found))
            return found;
    }
    error_set(err, "%s is missing; `make install` puts it there", candidate);
    return NULL;
}
