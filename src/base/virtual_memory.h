/* virtual_memory.h - large zeroed allocations, aligned for huge pages. Memory is committed when first
 * touched. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define HUGE_PAGE ((size_t)2 << 20)

/* Address space only; virtual_commit or a fixed mmap makes it usable. NULL with errno set on failure. */
void *virtual_reserve(size_t size);

/* Puts fresh writable memory in place of whatever a reservation holds. */
bool virtual_commit(void *base, size_t size, bool huge);

/* Both of the above. */
void *virtual_allocate(size_t size, bool huge);

/* Commits the writable memory in this range now, which is much quicker than a fault for each page. It need
 * not come from here, nor be aligned. Its contents stay. */
void virtual_populate(void *start, size_t size);

void virtual_free(void *base, size_t size); /* accepts NULL */
