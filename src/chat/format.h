/* format.h - Laguna's four chat formats, and which one a file wants. */
#pragma once

#include "model/shape.h"

typedef struct {
    const char *name;
    bool loose;          /* line breaks around every tag, and trimmed assistant text */
    bool default_system; /* poolside's system text stands in when there is none */
    bool can_preserve;   /* honours preserve_thinking */
} chat_format;

bool chat_format_named(chat_format *f, const char *name, error *err);

/* From the text of a file's template. False if that is absent or unknown. */
bool chat_format_of_template(chat_format *f, span template);

/* What the model was last published with. */
chat_format chat_format_of_family(family f);
