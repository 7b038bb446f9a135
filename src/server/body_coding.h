/* body_coding.h - a request's Content-Encoding: gzip, deflate or zstd. Private to this folder.
 *
 * It keeps no state, and runs on workers' threads. */
#pragma once

#include "base/error.h"
#include "base/span.h"

/* For an Accept-Encoding header. */
#define BODY_CODINGS "gzip, deflate, zstd"

typedef enum { CODING_NONE, CODING_ZLIB, CODING_ZSTD, CODING_UNKNOWN } body_coding;

/* `name` is the header's value, which is empty if there is none. */
body_coding body_coding_named(span name);

typedef enum { BODY_DECODED, BODY_TOO_LARGE, BODY_DAMAGED } body_outcome;

/* Fills at most `room` bytes of `out`, and sets *size. The coding is zlib's or zstd's. Its memory and time
 * are bounded by the two sizes, whatever the data claims. Only BODY_DAMAGED sets the error; it is also the
 * outcome of a shortage of memory, which is then noted. */
body_outcome body_decode(body_coding coding, span coded, char *out, size_t room, size_t *size, error *err);
