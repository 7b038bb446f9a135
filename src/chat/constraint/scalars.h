/* scalars.h - JSON strings and numbers within a schema's bounds, byte by byte. Private to this folder. */
#pragma once

#include "chat/constraint/schema.h"

typedef enum {
    SCALAR_REFUSED,
    SCALAR_GOES_ON,
    SCALAR_ENDS,      /* with this byte */
    SCALAR_WAS_WHOLE, /* before this byte */
} scalar_step;

/* Zeroed just after the opening quote. */
typedef struct {
    int characters;
    unsigned char owed, low, high; /* UTF-8 continuation bytes to come, and the range of the next */
    unsigned char escape;
} string_state;

scalar_step string_feed(string_state *s, const schema_node *bounds, int byte);

/* Zeroed before the first byte. */
typedef struct {
    double magnitude;
    unsigned char part, digits;
    bool negative;
} number_state;

scalar_step number_feed(number_state *s, const schema_node *bounds, int byte);
