/* probes.h - a card's ceilings, measured on the thread that has the link.
 *
 * What a probe allocates stays with the link until that is closed, so give them a link that is soon closed. A
 * failure stays in the link too, and the figure then means nothing. */
#pragma once

#include "device/cuda/card.h"

/* In bytes. For an integrated card it is the machine's figure, since the driver does not count the
 * page cache as free. */
size_t probe_free_memory(card_link *link, size_t *total);

/* Bytes a second, from its own memory and from pinned RAM. */
double probe_read_rate(card_link *link);
double probe_upload_rate(card_link *link);

/* Multiply-adds a second on the tensor cores: of bytes, or of halves that are summed in f32. */
double probe_multiply_rate(card_link *link, bool halves);

/* Seconds from a launch until the host knows that it has ended. */
double probe_round_trip(card_link *link);

/* Keeps the stream busy while each warp makes `products` products of bytes, so that the host's orders can get
 * ahead of the card. `sink` is an int on the card. */
void probe_keep_busy(card_link *link, int *sink, size_t products);
