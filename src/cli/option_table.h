/* option_table.h - what an option is. Private to the parser and the table. */
#pragma once

#include "chat/fields.h"
#include "cli/options.h"

typedef struct option option;

/* `value` is NULL for a switch. The parser puts the option's name before any message. */
typedef bool option_setter(const option *self, options *o, const char *value, error *err);

struct option {
    const char *names;    /* separated by ", " */
    const char *argument; /* NULL for a switch; in brackets if it can be left out */
    unsigned commands;
    option_setter *set;
    size_t offset; /* of the field in `options`, for the setters that take one */
    limits range;
    const char *help; /* NULL for llama.cpp's options that change nothing here */
};

/* Ends with an entry whose `names` is NULL. */
extern const option OPTIONS[];

/* The index of `word` in a list whose items are separated by `separator`, or -1. */
int word_index(const char *list, const char *separator, span word);
