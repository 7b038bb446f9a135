/* matcher.h - whether bytes can be the start of a JSON value that fits a schema.
 *
 * Where a schema offers choices, it follows every reading that still fits. Each reading's enclosing values
 * lie in a list that only grows, so a matcher is a small value: copy it to try a token, and then cut the list
 * back. */
#pragma once

#include "chat/constraint/scalars.h"
#include "chat/constraint/words.h"

#define MAX_READINGS 32

/* One value, in one reading. */
typedef struct {
    int node;
    int parent; /* in the list of enclosing values, or -1 */
    int done;   /* items, or the first property that may still come */
    unsigned char phase, depth, spaces;
    union {
        spelling word;
        string_state string;
        number_state number;
    };
} reading;

typedef struct {
    const schema_set *schemas;
    buffer *enclosing; /* of readings */
    bool bare;         /* a fixed string at the top has no quotes, as in a call's argument */
    int count;
    reading readings[MAX_READINGS];
} matcher;

void matcher_begin(matcher *m, const schema_set *schemas, buffer *enclosing, int node, bool bare);

/* Takes END_OF_TEXT too. After false, the matcher is as it was. */
bool matcher_feed(matcher *m, int byte);
