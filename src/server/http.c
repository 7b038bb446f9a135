#include "server/http.h"

#include <event2/buffer.h>

void http_send_json(struct evhttp_request *http, int status, json_object *body)
{
    buffer text = {0};
    json_write(&text, body);
    evhttp_add_header(evhttp_request_get_output_headers(http), "Content-Type", JSON_CONTENT_TYPE);
    if (evhttp_request_get_command(http) == EVHTTP_REQ_HEAD) /* libevent would send the body anyway */
        buffer_truncate(&text, 0);
    bool whole = body && !text.failed &&
                 evbuffer_add(evhttp_request_get_output_buffer(http), text.data, text.size) == 0;
    evhttp_send_reply(http, whole ? status : HTTP_INTERNAL, NULL, NULL);
    buffer_free(&text);
    json_object_put(body);
}

json_object *http_error_body(int status, const char *cause)
{
    json_object *body = json_object_new_object(), *detail = json_put(body, "error", json_object_new_object());
    json_put_integer(detail, "code", status);
    json_put_string(detail, "message", cause);
    json_put_string(detail, "type",
                    status == HTTP_NOTFOUND      ? "not_found_error"
                    : status == HTTP_SERVUNAVAIL ? "unavailable_error"
                    : status >= HTTP_INTERNAL    ? "server_error"
                                                 : "invalid_request_error");
    return body;
}

void http_send_error(struct evhttp_request *http, int status, const char *cause)
{
    http_send_json(http, status, http_error_body(status, cause));
}
