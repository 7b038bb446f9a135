/* wear.h - which pages go to disk, so that the cache does not wear it out. Private to prefix.c.
 *
 * A conversation writes at most 1.5 times its global pages, plus one snapshot for each turn. A global page
 * that the disk has never had is written freely, and earns half its size as credit. Each turn brings the
 * credit for one snapshot. Everything else must be paid for: window pages, and any page that a full disk has
 * evicted. What cannot be paid for stays in memory, and a later turn may pay.
 *
 * A snapshot is of use only if it is whole and every global page before it is there. So credit goes first to
 * gaps in the global pages, and then to whole snapshots, the most useful first.
 *
 * Its state is in the trails. Only the engine's thread uses it. */
#pragma once

#include "cache/trail.h"

/* The bytes of a snapshot, once the window is full. */
size_t wear_snapshot_bytes(const prefix_cache *c);

/* Gives the turn its credit, with what the conversation's last turn left, and plans the prompt's global
 * pages. `known` is how many of the prompt's tokens were seen before. The prompt's pages must be named. */
void wear_begin_turn(prefix_cache *c, int sequence, int prompt_length, int known);

/* Stores the credit that is left, for the next turn. */
void wear_end_turn(prefix_cache *c, int sequence);

/* The next three choose snapshots while the prompt is read. Window pages do not last, so this cannot wait. */

/* Plans the snapshots that are wanted beyond the captured pages, but keeps back the credit for the one at the
 * turn's end. */
void wear_plan_prompt(prefix_cache *c, int sequence);

/* Plans a snapshot where a prompt has parted from another. It may take the credit for the one at the turn's
 * end, or else a client that changes every reply would never get a snapshot that it can use. */
void wear_plan_branch(prefix_cache *c, int sequence, int end);

/* Plans a snapshot inside a message. It needs credit that is earned already, so that these are spread along
 * the message. */
void wear_plan_interval(prefix_cache *c, int sequence, int end);

/* Plans the global pages up to `end`, which the reply has added. */
void wear_extend(prefix_cache *c, int sequence, int end);

/* Plans anew from the credit that is really left, beginning with the snapshot at `end`. */
void wear_plan_end(prefix_cache *c, int sequence, int end);

/* Whether the page may be on disk. If so, and it is not there yet, it is paid for and must be written. */
bool wear_admits_page(prefix_cache *c, int sequence, layer_kind kind, int page);

/* Whether an extra page may be on disk. It goes with the window page of its place. It is not paid for, so
 * once evicted it is not written again. */
bool wear_admits_extra(const prefix_cache *c, int sequence, int page, digest name);
