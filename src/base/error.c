#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void error_set(error *err, const char *format, ...)
{
    error result; /* apart from *err, which the arguments may point into */
    va_list args;
    va_start(args, format);
    vsnprintf(result.message, sizeof result.message, format, args);
    va_end(args);
    /* Messages quote names from files and requests, which can hold line breaks and terminal escapes. */
    for (char *c = result.message; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            *c = '?';
    *err = result;
}
