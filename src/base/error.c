#include "base/error.h"

#include "base/utf8.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_set(error *err, const char *format, ...)
{
    error result; /* apart from *err, which the arguments may point into */
    va_list args;
    va_start(args, format);
    vsnprintf(result.message, sizeof result.message, format, args);
    va_end(args);
    /* Messages quote names from files and requests, which can hold line breaks and terminal escapes. */
    size_t size = strlen(result.message);
    for (size_t i = 0; i < size; i++)
        memset(result.message + i, '?', utf8_control_size((span){result.message + i, size - i}));
    *err = result;
}
