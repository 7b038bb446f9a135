/* tokens.c - /tokenize and /detokenize.
 *
 * They run on the worker's thread and need only the tokenizer, so they take no seat and answer while the
 * engine is busy or asleep. */
#include "base/utf8.h"
#include "chat/fields.h"
#include "server/http.h"
#include "server/service.h"

/* Writes the reply as text, since a tree would take json-c a kilobyte for each token. */
static void write_tokens(buffer *out, const vocabulary *v, const buffer *ids, bool with_pieces)
{
    buffer_puts(out, "{\"tokens\": [");
    for (int i = 0; i < token_count(ids); i++) {
        buffer_puts(out, i ? ", " : "");
        buffer_puts(out, with_pieces ? "{\"id\": " : "");
        json_write_integer(out, token_ids(ids)[i]);
        if (!with_pieces)
            continue;
        span bytes = vocabulary_bytes(v, token_ids(ids)[i]);
        buffer_puts(out, ", \"piece\": ");
        if (utf8_is_valid(bytes))
            json_write_text(out, bytes);
        else
            json_write_bytes(out, bytes);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]}");
}

static bool tokenize(const tokenizer *t, json_object *body, buffer *ids, bool *with_pieces, error *err)
{
    json_object *content = NULL;
    bool add_special = false, parse_special = true;
    if (!field_of_type(body, "content", json_type_string, &content, err) ||
        !field_bool(body, "add_special", &add_special, err) ||
        !field_bool(body, "parse_special", &parse_special, err) ||
        !field_bool(body, "with_pieces", with_pieces, err))
        return false;
    if (!content)
        return fail(err, "'content' is required");
    int begin = tokenizer_vocabulary(t)->begin;
    if (add_special && begin != NO_TOKEN)
        buffer_append(ids, &begin, sizeof begin);
    return tokenizer_encode(
        t, &(tokenizer_input){.text = json_text(content), .control_as_text = !parse_special}, ids, err);
}

void route_tokenize(const service *s, struct evhttp_request *http, json_object *body)
{
    buffer ids = {0};
    bool with_pieces = false;
    error err;
    if (tokenize(s->chat->tokenizer, body, &ids, &with_pieces, &err)) {
        buffer text = {0};
        write_tokens(&text, tokenizer_vocabulary(s->chat->tokenizer), &ids, with_pieces);
        http_send_written(http, HTTP_OK, &text);
    } else {
        http_send_error(http, HTTP_BADREQUEST, err.message);
    }
    buffer_free(&ids);
}

static bool detokenize(const vocabulary *v, json_object *tokens, buffer *text, error *err)
{
    if (!json_object_is_type(tokens, json_type_array))
        return fail(err, "'tokens' must be an array of token ids");
    for (size_t i = 0; i < json_length(tokens); i++) {
        json_object *token = json_object_array_get_idx(tokens, i);
        int id = json_object_is_type(token, json_type_int) ? json_object_get_int(token) : NO_TOKEN;
        if (id < 0 || id >= v->size)
            return fail(err, "tokens[%zu] must be a whole number from 0 to %d", i, v->size - 1);
        buffer_add(text, vocabulary_bytes(v, id));
    }
    return !text->failed || fail(err, "not enough memory for the text");
}

void route_detokenize(const service *s, struct evhttp_request *http, json_object *body)
{
    buffer text = {0};
    error err;
    if (detokenize(tokenizer_vocabulary(s->chat->tokenizer), json_get(body, "tokens"), &text, &err))
        http_send_field(http, "content", json_new_text(buffer_span(&text)));
    else
        http_send_error(http, HTTP_BADREQUEST, err.message);
    buffer_free(&text);
}
