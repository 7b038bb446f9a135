/* shelf.h - blobs by name: in memory within a budget, and behind that on disk. Any thread may call these. */
#pragma once

#include "cache/disk.h"

typedef struct shelf shelf;

/* Borrows the disk, which may be NULL. NULL if there is no memory. */
shelf *shelf_open(size_t budget, disk *behind);
void shelf_close(shelf *s); /* accepts NULL */

typedef struct {
    worth value;
    bool durable; /* it goes to disk too */
} keeping;

bool shelf_has(shelf *s, digest id);

/* The shelf must have a disk. */
disk_trace shelf_trace(shelf *s, digest id);

/* The caller releases it. NULL if it is absent. Sets *from_disk if that is where it was, and otherwise leaves
 * it. */
blob *shelf_get(shelf *s, digest id, bool *from_disk);

/* Shares the blob, and replaces any of that name. It can wait for the disk. */
void shelf_put(shelf *s, digest id, blob *contents, keeping how);

/* Gives an entry a new worth; false if it is absent. A durable one that is only in memory is written. It can
 * wait for the disk. */
bool shelf_renew(shelf *s, digest id, keeping how);

void shelf_remove(shelf *s, digest id);

size_t shelf_memory_bytes(shelf *s);
