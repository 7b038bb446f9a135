/* stamps.h - a tool's result without the parts that differ on every run: times, durations and run ids.
 *
 * Counts, percentages, sizes and ids of things stay, since a change in those is progress. A finder owns a
 * compiled pattern and its scratch, so each request's thread opens its own. */
#pragma once

#include "base/digest.h"

typedef struct stamp_finder stamp_finder;

/* NULL, with a shortage noted, if memory ran out. */
stamp_finder *stamp_finder_open(void);
void stamp_finder_close(stamp_finder *f); /* accepts NULL */

/* The digest of the text between the stamps, following `before`. */
digest digest_without_stamps(stamp_finder *f, digest before, span text);
