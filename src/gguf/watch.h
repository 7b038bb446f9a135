/* watch.h - noticing that a mapped file is no longer what was opened. Private to this folder.
 *
 * A mapping shows later writes to its file, and reading past a new end raises SIGBUS. While any file is
 * watched, such a read gets zeros instead, so that the work under way can end and then be thrown away. Any
 * other SIGBUS goes to whoever had it before. Renaming another file over this one changes nothing for us,
 * and does not count. Any thread may call these. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct watch watch;

/* It borrows the descriptor and the mapping. NULL if there is no memory. */
watch *watch_open(int descriptor, void *mapping, size_t size);
void watch_close(watch *w); /* accepts NULL; call it before unmapping */

/* Once true, it stays so. It costs two system calls. */
bool watch_saw_change(watch *w);
