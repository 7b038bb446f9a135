/* matcher.h - whether bytes can be the start of a JSON value that fits a schema.
 *
 * It is a pushdown automaton. JSON's syntax is unambiguous, so there is one stack, with a level for each
 * value that is open. A level lists the variants that still fit it, its *readings*, as the simulation of an
 * NFA keeps a set of states. A new value starts with those that any reading of its container wants there, and
 * when it ends, the container keeps the readings that it satisfied. So choices never multiply with depth, and
 * none has to be dropped or backtracked over.
 *
 * Left alone, it takes every valid value, with its keys in any order. But a model that has been refused a
 * token may not know the schema. From then on the matcher is `steered`: it offers the declared keys in their
 * order, and not what is valid only because the schema is silent.
 *
 * A function that returns false has refused. After that a matcher is of no more use, so try bytes on a copy.
 *
 * It owns its stacks and borrows the schema. One thread at a time. */
#pragma once

#include "chat/schema/schema.h"

#define MATCHER_MAX_DEPTH 100 /* of arrays and objects; below json.h's limit */

/* Zeroed, it can be begun, copied to or freed. */
typedef struct {
    struct {
        buffer levels;   /* level[], outermost first; levels.h has these types */
        buffer readings; /* reading[]: each level's, one level after another */
        buffer seen;     /* seen_value[]: each open object's keys, and each unique array's items */
        buffer text;     /* the strings among those; then the current number, or string if it is needed */
    } stacks;
    struct {
        const schema_set *set;
        unsigned char phase;
        bool steered; /* its owner sets this, and beginning again keeps it */
        bool in_call; /* the outermost object is a call's arguments */
        bool python;  /* 'quotes', True, False and None are taken too */
        int spaces;   /* bytes of white space in a row */
        int length;   /* of the current string, in code points */
        character_reader characters;
        number_part number;
        const char *word; /* the rest of true, false or null */
    } at;                 /* the plain values, which one assignment copies */
} matcher;

void matcher_begin(matcher *m, const schema_set *set, int node);
/* It reuses the memory that `to` has. */
void matcher_copy(matcher *to, const matcher *from);
void matcher_free(matcher *m);

bool matcher_feed(matcher *m, int byte);

/* At the end of the text, which also ends a number: whether the value is whole. */
bool matcher_end(matcher *m);

/* A call's arguments are an object without its punctuation, whose keys and strings have no quotes. For each,
 * open the key, feed it and close it; then open the value as text or as JSON, feed it and close it. */
bool matcher_begin_call(matcher *m, const schema_set *set, int node);
bool matcher_open_key(matcher *m);
bool matcher_close_key(matcher *m);
bool matcher_open_text(matcher *m);
bool matcher_open_json(matcher *m); /* anything but a string */
bool matcher_close_value(matcher *m);
bool matcher_end_call(matcher *m);
