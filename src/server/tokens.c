/* Text to tokens and back. These answer at once, also while the engine is busy. */
#include "base/utf8.h"
#include "chat/fields.h"
#include "server/http.h"
#include "server/service.h"

static json_object *token_with_piece(const vocabulary *v, int id)
{
    span bytes = vocabulary_bytes(v, id);
    json_object *token = json_new_object();
    json_put_integer(token, "id", id);
    if (utf8_is_valid(bytes)) {
        json_put_text(token, "piece", bytes);
        return token;
    }
    json_object *list = json_put(token, "piece", json_new_array());
    for (size_t i = 0; i < bytes.size; i++)
        json_push(list, json_new_integer((unsigned char)bytes.data[i]));
    return token;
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
        json_object *tokens = json_new_array();
        for (int i = 0; i < token_count(&ids); i++)
            json_push(tokens, with_pieces ? token_with_piece(tokenizer_vocabulary(s->chat->tokenizer),
                                                             token_ids(&ids)[i])
                                          : json_new_integer(token_ids(&ids)[i]));
        http_send_field(http, "tokens", tokens);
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
