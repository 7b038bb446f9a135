/* disk.h - one model's entries in the cache's folder, written by a thread of their own.
 *
 * An entry is a blob with a name, in a file of that name. Once the disk is open nothing reports a failure: an
 * entry that cannot be written or read is absent, which costs only time.
 *
 * It owns the writer's thread and its queue. An entry counts as present from when it is queued. Any thread
 * may call these. */
#pragma once

#include "base/digest.h"
#include "base/error.h"
#include "cache/blob.h"

/* The most that waits to be written. Beyond it, disk_write waits. */
#define DISK_QUEUE_BYTES ((size_t)256 << 20)

/* When an entry was last wanted, in nanoseconds of Unix time, less a handicap for being of less use. The
 * entry of least worth is evicted first. */
typedef int64_t worth;

worth worth_now(void);

typedef struct disk disk;

/* `model` names the folder under `root`, and `about` describes it for people. `budget`, in bytes, is for all
 * models under `root`. */
disk *disk_open(const char *root, digest model, span about, size_t budget, error *err);

/* Gives waiting entries a few seconds to be written. Accepts NULL. */
void disk_close(disk *d);

bool disk_has(disk *d, digest id);

/* An entry is lost if this process wrote it and it has been evicted since. A few hundred thousand writes are
 * remembered. One that was damaged or removed is forgotten, as are all if the folder was cleared. */
typedef enum { DISK_NEVER_HAD_IT, DISK_HAS_IT, DISK_LOST_IT } disk_trace;

disk_trace disk_trace_of(disk *d, digest id);

/* The caller releases it. NULL if it is absent, or damaged, in which case it is removed. */
blob *disk_read(disk *d, digest id);

/* Queues the entry, in place of any of that name. It shares the blob. */
void disk_write(disk *d, digest id, blob *contents, worth value);

/* Gives an entry a new worth. False if it is absent. */
bool disk_renew(disk *d, digest id, worth value);

void disk_remove(disk *d, digest id);

size_t disk_unwritten_bytes(disk *d);

/* Moves the entries of the folder for `earlier` into that for `model`, and writes `block_layers` into their
 * headers. See migration.h. */
void disk_adopt(const char *root, digest earlier, digest model, int block_layers);
