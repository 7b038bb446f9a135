/* error.h - a failure's message, carried to whoever can show it.
 *
 * A function that can fail returns false or NULL and fills its `error`. A message is always one line. The
 * caller owns the `error`, usually on its stack, so any thread may use these. */
#pragma once

#include <stdbool.h>

typedef struct {
    char message[1024];
} error;

/* The arguments may include err->message itself, to add context to it. */
void error_set(error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Sets the message and is false. A macro, so that compilers and analysers see the value. */
#define fail(err, ...) (error_set(err, __VA_ARGS__), false)
