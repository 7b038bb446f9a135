/* shared.h - what the protocols spell alike. Private to this folder, and run on the request's thread. */
#pragma once

#include "base/shortage.h"
#include "chat/fields.h"
#include "chat/readers/readers.h"

/* A result starts with this line where the client says that it is an error. */
#define CALL_FAILED "[The call failed.]"

static inline span text_in(json_object *object, const char *key)
{
    return json_text(json_get(object, key));
}

static inline span type_of(json_object *object)
{
    return text_in(object, "type");
}

static inline bool has_type(json_object *object, const char *type)
{
    return span_is(type_of(object), type);
}

/* `words` are separated by spaces. */
static inline bool is_one_of(span word, const char *words)
{
    return word_index(words, " ", word) >= 0;
}

/* Whether the type is one of the words, with or without a date at its end such as _20250305. */
bool is_version_of(span type, const char *words);

/* Says which field the error is in, and is false. */
#define fail_in(err, field) fail(err, "%s: %s", field, (err)->message)
#define fail_at(err, field, index) fail(err, "%s[%zu]: %s", field, index, (err)->message)

/* Adds a part of any protocol's to the message: text, a document, reasoning, or a note for an attachment. */
bool read_part(message *m, json_object *part, const char *separator, error *err);

/* Adds the label and the text as a part on a line of its own, unless the text is empty. */
void add_labelled_text(message *m, const char *label, span text);

/* As read_part, for a member that is a string, an array of parts or null. */
bool read_content(message *m, json_object *holder, const char *key, const char *separator, error *err);

/* Adds a message whose content is that member of `holder`. */
bool add_message(conversation *c, role speaker, json_object *holder, const char *key, error *err);

/* Reads the holder's "role": system, developer, user, assistant or tool. A developer counts as the system. */
bool read_role(json_object *holder, role *out, error *err);

/* `format` is an object with the type text, json_object or json_schema, or NULL. `field` is its path in the
 * request, for errors, and is borrowed for good. */
bool read_format(reply_demands *d, json_object *format, const char *field, error *err);

/* `word` is "auto", "none", "required" or Anthropic's "any". NULL means "auto". */
bool read_call_mode(reply_demands *d, json_object *word, error *err);

/* OpenAI's "parallel_tool_calls". */
bool read_parallel_calls(reply_demands *d, json_object *body, error *err);

/* Reads a member that is one of OpenAI's levels of reasoning, and turns thinking on or off by it. */
bool read_effort(request *r, json_object *holder, const char *key, error *err);

/* Reads a member that is a stop string, or an array of them. */
bool read_stop(request *r, json_object *body, const char *key, error *err);

/* Fails if the request has this field, unless it is false or empty. `instead` ends the message. */
bool refuse_field(json_object *body, const char *key, const char *instead, error *err);

/* Counts a tool whose definition we write, and fails beyond the limits. Such a definition can take hundreds
 * of times the memory of its text in the body. */
bool count_tool(toolbox *t, bool is_built_in, error *err);

/* The definition of a tool that a protocol defines, and of which a request gives only the type. `function` is
 * the JSON of its description and parameters. The caller owns the result. */
json_object *built_in_definition(span name, const char *function);
