/* content.c - the parts of a message, as text for the model. shared.h declares these.
 *
 * Gateways pass one protocol's parts on in another, so all are taken everywhere. */
#include "chat/readers/shared.h"

/* Puts a note in place of what the model cannot read. An error would recur for the rest of the conversation,
 * since the client sends the part again each time. */
static void note_attachment(message *m, const char *what, const char *separator)
{
    buffer_printf(message_next_part(m, separator), "[%s is left out: this model reads only text]", what);
}

void add_labelled_text(message *m, const char *label, span text)
{
    if (!text.size)
        return;
    buffer_puts(message_next_part(m, "\n"), label);
    buffer_add(&m->content, text);
}

static bool add_text(message *m, json_object *holder, const char *key, const char *separator, error *err)
{
    buffer_add(message_next_part(m, separator), text_in(holder, key));
    return json_object_is_type(json_get(holder, key), json_type_string) ||
           fail(err, "the part has no '%s' that is a string", key);
}

static bool read_document(message *m, json_object *part, error *err)
{
    json_object *source = json_get(part, "source");
    add_labelled_text(m, "Title: ", text_in(part, "title"));
    add_labelled_text(m, "Context: ", text_in(part, "context"));
    if (has_type(source, "text"))
        return add_text(m, source, "data", "\n", err) || fail_in(err, "source");
    if (has_type(source, "content"))
        return read_content(m, source, "content", "\n", err) || fail_in(err, "source");
    note_attachment(m, "An attachment", "\n");
    return true;
}

static bool read_search_result(message *m, json_object *part, error *err)
{
    add_labelled_text(m, "Source: ", text_in(part, "source"));
    add_labelled_text(m, "Title: ", text_in(part, "title"));
    return read_content(m, part, "content", "\n", err);
}

/* In Anthropic's part "thinking" is a string, and in Mistral's an array of texts. The AI SDK's has "text". */
static void read_thinking(message *m, json_object *part)
{
    json_object *given = json_get(part, json_get(part, "thinking") ? "thinking" : "text");
    buffer_add(&m->reasoning, json_text(given));
    for (size_t i = 0; i < json_length(given); i++)
        buffer_add(&m->reasoning, text_in(json_at(given, i), "text"));
}

/* Between Codex's agents "encrypted_content" is plain text, unless it has been through OpenAI's servers.
 * Theirs is a Fernet token, which starts with gAAAAA. */
static bool read_encrypted(message *m, json_object *part, const char *separator, error *err)
{
    if (span_starts_with(text_in(part, "encrypted_content"), span_of("gAAAAA")))
        return fail(err, "'encrypted_content' was encrypted by another server, and cannot be read here");
    return add_text(m, part, "encrypted_content", separator, err);
}

static bool is_attachment(span type)
{
    return span_contains(type, "audio") || span_contains(type, "video") ||
           is_one_of(type, "file input_file file_url document_url container_upload");
}

bool read_part(message *m, json_object *part, const char *separator, error *err)
{
    span type = type_of(part);
    if (json_object_is_type(part, json_type_string))
        buffer_add(message_next_part(m, separator), json_text(part));
    else if (m->role == ROLE_ASSISTANT &&
             is_one_of(type, "thinking reasoning reasoning_text redacted_thinking"))
        read_thinking(m, part);
    else if (json_get(part, "text") || !type.size || is_one_of(type, "text input_text output_text"))
        return add_text(m, part, "text", separator, err);
    else if (span_is(type, "refusal"))
        return add_text(m, part, "refusal", separator, err);
    else if (span_is(type, "encrypted_content"))
        return read_encrypted(m, part, separator, err);
    else if (span_is(type, "document"))
        return read_document(m, part, err);
    else if (span_is(type, "search_result"))
        return read_search_result(m, part, err);
    else if (span_contains(type, "image") || span_is(type, "computer_screenshot"))
        note_attachment(m, "An image", separator);
    else if (is_attachment(type))
        note_attachment(m, "An attachment", separator);
    else
        return fail(err, "the type '%.*s' is not supported here", SPAN_ARGS(type));
    return true;
}

bool read_content(message *m, json_object *holder, const char *key, const char *separator, error *err)
{
    json_object *content = json_get(holder, key);
    if (json_object_is_type(content, json_type_string))
        return read_part(m, content, separator, err);
    if (content && !json_object_is_type(content, json_type_array))
        return fail(err, "'%s' must be a string, an array of parts or null", key);
    for (size_t i = 0; i < json_length(content); i++)
        if (!read_part(m, json_at(content, i), separator, err))
            return fail_at(err, key, i);
    return true;
}

bool add_message(conversation *c, role speaker, json_object *holder, const char *key, error *err)
{
    message *m = conversation_add(c, speaker);
    return m ? read_content(m, holder, key, "\n", err) : out_of_memory(err);
}
