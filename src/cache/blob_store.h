/* blob_store.h - blobs by name: in memory within a budget, and behind that on disk.
 *
 * It holds a reference to each blob in memory, and drops those of least worth when it is over its budget. Any
 * thread may call these. */
#pragma once

#include "cache/disk.h"

typedef struct blob_store blob_store;

/* Borrows the disk, which may be NULL. NULL if there is no memory. */
blob_store *blob_store_open(size_t budget, disk *behind);
void blob_store_close(blob_store *s); /* accepts NULL */

/* How an entry is to be kept. */
typedef struct {
    worth value;
    bool durable; /* it goes to disk too */
} keeping;

bool blob_store_has(blob_store *s, digest id);

/* What the disk knows of the entry, whatever memory has. The store must have a disk. */
disk_trace blob_store_trace(blob_store *s, digest id);

/* The caller releases it. NULL if it is absent. Sets *from_disk if that is where it was, and otherwise leaves
 * it. What is read from disk is not kept in memory. */
blob *blob_store_get(blob_store *s, digest id, bool *from_disk);

/* Shares the blob, and replaces any of that name. It can wait for the disk. */
void blob_store_put(blob_store *s, digest id, blob *contents, keeping how);

/* Gives an entry a new worth; false if it is absent. A durable one that is only in memory is written. It can
 * wait for the disk. */
bool blob_store_renew(blob_store *s, digest id, keeping how);

void blob_store_remove(blob_store *s, digest id);

size_t blob_store_memory_bytes(blob_store *s);
