/* dynamic.h - functions of a library that is loaded at run time. Any thread may call it. */
#pragma once

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

/* `function` is the address of a function pointer, which becomes NULL if the library has no such name. It is
 * filled by a copy, since ISO C has no cast from an object pointer to a function's. */
static inline bool dynamic_look_up(void *library, const char *name, void *function)
{
    void *entry = dlsym(library, name);
    memcpy(function, &entry, sizeof entry);
    return entry != NULL;
}
