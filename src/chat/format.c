#include "chat/format.h"

#include "base/numbers.h"

enum { V8_PRESERVE, V8, V5, V4 };

/* A template is known by a marker in its text, since repackagers edit single lines and so hashes would not
 * match. The first row whose marker it has is taken. */
static const struct {
    const char *marker;
    chat_format format;
} FORMATS[] = {
    [V8_PRESERVE] = {"preserve_thinking", {"v8-preserve", .default_system = true, .can_preserve = true}},
    [V8] = {"laguna_glm_thinking_v8", {"v8", .default_system = true}},
    [V5] = {"laguna_glm_thinking_v5", {"v5", .loose = true, .default_system = true}},
    [V4] = {"laguna_glm_thinking_v4", {"v4", .loose = true}},
};

bool chat_format_named(chat_format *f, const char *name, error *err)
{
    for (int i = 0; i < COUNT_OF(FORMATS); i++)
        if (strcmp(name, FORMATS[i].format.name) == 0) {
            *f = FORMATS[i].format;
            return true;
        }
    return fail(err, "there is no chat format '%.40s'; choose v4, v5, v8 or v8-preserve", name);
}

bool chat_format_of_template(chat_format *f, span template)
{
    for (int i = 0; i < COUNT_OF(FORMATS); i++)
        if (span_contains(template, FORMATS[i].marker)) {
            *f = FORMATS[i].format;
            /* Only a whole template can show that it has dropped the system text. */
            if (span_contains(template, "<system>") || span_contains(template, "made by Poolside"))
                f->default_system = span_contains(template, "made by Poolside");
            return true;
        }
    return false;
}

chat_format chat_format_of_family(family f)
{
    switch (f) {
    case FAMILY_XS_2_1: return FORMATS[V8].format;
    case FAMILY_XS_2: return FORMATS[V5].format;
    case FAMILY_M_1: return FORMATS[V4].format;
    default: return FORMATS[V8_PRESERVE].format;
    }
}
