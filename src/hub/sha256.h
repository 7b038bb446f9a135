/* sha256.h - the checksum that files are published with. */
#pragma once

#include "base/error.h"
#include "base/span.h"

typedef struct {
    char text[65];
} sha256_text;

/* Shows progress. */
bool sha256_of_file(const char *path, sha256_text *out, error *err);
sha256_text sha256_of(span bytes);
