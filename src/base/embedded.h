/* embedded.h - the web page, the suites and other text, which the build puts into the program.
 *
 * The table is constant, so any thread may read it. */
#pragma once

#include "base/span.h"

typedef struct {
    const char *name; /* its path in the source tree; NULL ends the table */
    span contents;
} embedded_file;

extern const embedded_file EMBEDDED_FILES[];

/* The contents of the file with this path, or an empty span if there is none. */
static inline span embedded(const char *name)
{
    const embedded_file *f = EMBEDDED_FILES;
    while (f->name && strcmp(f->name, name) != 0)
        f++;
    return f->contents;
}
