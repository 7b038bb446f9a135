/* faults.h - what a test can make go wrong, or leave out. docs/testing.md lists the faults. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* LAGOON_EMULATED_FAULT is a fault's name. With a colon and a path, it begins once that file exists. */
bool fault_is_on(const char *name);

/* With LAGOON_EMULATED_HOLLOW, large allocations are zeros that take no memory, and no weights are sent. */
bool is_hollow(size_t bytes);
