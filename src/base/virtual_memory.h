/* virtual_memory.h - large zeroed allocations, aligned for huge pages.
 *
 * The system supplies the memory when it is first touched. Sizes are rounded up to whole huge pages. The
 * caller owns a mapping and remembers its size. Any thread may call these. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define HUGE_PAGE ((size_t)2 << 20)

/* Address space only; virtual_commit or a fixed mmap makes it usable. NULL with errno set on failure. */
void *virtual_reserve(size_t size);

/* Puts fresh writable memory in place of whatever that part of a reservation holds. `huge` asks the system to
 * back it with huge pages. */
bool virtual_commit(void *base, size_t size, bool huge);

/* Both of the above. */
void *virtual_allocate(size_t size, bool huge);

/* Has the system supply this writable memory at once, which is much quicker than a fault for each page. It
 * need not come from here, nor be aligned. Its contents stay. */
void virtual_populate(void *start, size_t size);

void virtual_free(void *base, size_t size); /* accepts NULL */
