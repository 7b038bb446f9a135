/* formats.h - the values of "format" that we know, each as a pattern. It keeps no state. */
#pragma once

#include "base/buffer.h"

/* Appends the format's pattern, or nothing if every string has that format. Lowers *longest if the format has
 * a limit. False for an unknown format. */
bool string_format_pattern(span name, buffer *source, int *longest);
