/* disk.h - one model's entries in the cache's folder, written by a thread of their own.
 *
 * Nothing here reports a failure: an entry that cannot be written or read is absent, which costs only time.
 * Any thread may call these. */
#pragma once

#include "base/digest.h"
#include "base/error.h"
#include "cache/blob.h"

/* The most that waits to be written. Beyond it, disk_write waits. */
#define DISK_QUEUE_BYTES ((size_t)256 << 20)

/* When an entry was last wanted, in nanoseconds of Unix time, less a handicap. The least goes first. */
typedef int64_t worth;

worth worth_now(void);

typedef struct disk disk;

/* `budget` is for all models under `root`. */
disk *disk_open(const char *root, digest model, span about, size_t budget, error *err);

/* Gives waiting entries a few seconds to be written. Accepts NULL. */
void disk_close(disk *d);

bool disk_has(disk *d, digest id);

/* Lost means that this process wrote it, and that it has been evicted since. It remembers a few hundred
 * thousand entries, and forgets one that was damaged or removed, or all if the folder was cleared. */
typedef enum { DISK_NEVER_HAD_IT, DISK_HAS_IT, DISK_LOST_IT } disk_trace;

disk_trace disk_trace_of(disk *d, digest id);

/* NULL if it is absent or damaged. */
blob *disk_read(disk *d, digest id);

/* Shares the blob. */
void disk_write(disk *d, digest id, blob *contents, worth value);

/* False if it is absent. */
bool disk_renew(disk *d, digest id, worth value);

void disk_remove(disk *d, digest id);

size_t disk_unwritten_bytes(disk *d);
