/* format.h - Laguna's four chat formats, and which one a file wants.
 *
 * The formats are built in: a file's template only says which it is, and is never run. These are pure
 * functions, which any thread may call. */
#pragma once

#include "model/shape.h"

typedef struct {
    const char *name; /* static; as --chat-template spells it */
    bool loose;       /* line breaks around tags, and trimmed assistant text; the others are called tight */
    bool default_system; /* poolside's system text stands in when there is none */
    bool can_preserve;   /* honours preserve_thinking */
} chat_format;

bool chat_format_named(chat_format *f, const char *name, error *err);

/* From the text of a file's template. False if that is absent or unknown. */
bool chat_format_of_template(chat_format *f, span template);

/* The format that a model of this family was last published with. */
chat_format chat_format_of_family(family f);
