/* suite.h - a file of cases: each a conversation, and what the next reply must be. docs/measuring.md has the
 * format.
 *
 * A suite owns its JSON. The command's thread uses it. */
#pragma once

#include "base/json.h"
#include "hub/sha256.h"

typedef struct {
    json_object *root, *cases; /* `cases` is the array within `root` */
    sha256_text sha256;        /* of its JSON as we would write it, so that layout does not count */
} suite;

/* `name` is a built-in suite or a file. It checks every case. Close it after a failure too. */
bool suite_open(suite *s, const char *name, error *err);
void suite_close(suite *s);

/* suite_check.c, for suite_open. The message names the case. */
bool suite_check(const suite *s, error *err);

/* A Chat Completions body with the messages and tools of one of `cases`. The caller owns it. */
json_object *suite_request(const suite *s, json_object *one);
