/* sha256.h - the checksum that files are published with. It keeps no state. */
#pragma once

#include "base/error.h"
#include "base/span.h"

typedef struct {
    char text[65]; /* in lower-case hexadecimal */
} sha256_text;

/* Reads the whole file, and shows its progress. */
bool sha256_of_file(const char *path, sha256_text *out, error *err);
sha256_text sha256_of(span bytes);
