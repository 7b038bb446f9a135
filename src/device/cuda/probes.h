/* probes.h - a card's ceilings, measured. A failure stays in the link. */
#pragma once

#include "device/cuda/card.h"

/* An integrated card's driver does not count the page cache as free. */
size_t probe_free_memory(card_link *link, size_t *total);

/* Bytes a second, from its own memory and from pinned RAM. */
double probe_read_rate(card_link *link);
double probe_upload_rate(card_link *link);

/* Multiply-adds a second on the tensor cores: of bytes, or of halves that are summed in f32. */
double probe_multiply_rate(card_link *link, bool halves);

/* Seconds from a launch until the host knows that it has ended. */
double probe_round_trip(card_link *link);

/* Keeps the stream busy for about so many products of each warp, so that the host can get ahead of it. */
void probe_keep_busy(card_link *link, int *sink, size_t products);
