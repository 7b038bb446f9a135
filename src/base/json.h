/* json.h - json-c, made exact enough for prompts, and a few shorthands.
 *
 * JSON null is a NULL object. A value is counted by references, and json_object_put drops one. Any thread may
 * call these, but a tree has no lock, and only one thread at a time may change it or its counts. */
#pragma once

#include "base/buffer.h"

#include <json-c/json.h>

#define JSON_MAX_DEPTH 128
#define JSON_MAX_CONTAINERS 500000 /* each takes json-c most of a kilobyte */

/* Parses one whole value, with nothing but white space after it. The caller owns *out, which is NULL
 * after a failure. */
bool json_parse(span text, json_object **out, error *err);

/* As Python's json.dumps(value, ensure_ascii=False) writes it, which is what the models were trained on. */
void json_write(buffer *out, json_object *value);

/* The inside of a string, without the quotes. */
void json_write_escaped(buffer *out, span text);

/* Single values, for a reply that is too large to build as a tree. They write what json_write would for the
 * json_new function of the same name. */
void json_write_text(buffer *out, span text);
void json_write_integer(buffer *out, int64_t number);
void json_write_real(buffer *out, double number);
void json_write_bytes(buffer *out, span bytes); /* an array of numbers */

/* What these getters return is borrowed from the tree. */

/* NULL when the key is absent or null, or `object` is not an object. */
json_object *json_get(json_object *object, const char *key);

/* Empty for anything but a string. */
span json_text(json_object *value);

/* 0 for anything but an array. */
size_t json_length(json_object *value);

/* NULL past the end, and for anything but an array. */
json_object *json_at(json_object *array, size_t index);

/* What a schema's "$ref" points to within `root`, or NULL. */
json_object *json_referenced(json_object *root, json_object *schema);

/* Whatever makes JSON notes a shortage (base/shortage.h) when memory runs out, and returns NULL. */

json_object *json_new_text(span text); /* invalid UTF-8 becomes U+FFFD */
json_object *json_new_string(const char *string);
json_object *json_new_integer(int64_t number);
json_object *json_new_real(double number); /* 0 unless it is finite */
json_object *json_new_bool(bool value);
json_object *json_new_object(void);
json_object *json_new_array(void);

/* A value that is already written as JSON, and so takes no more memory than its text. json_write copies it
 * out as it is; to everything else it looks like a string. */
json_object *json_new_written(span json);

/* Turns a tree into such a value. It takes ownership of the tree. */
json_object *json_flatten(json_object *value);

/* These take ownership of `value` and return it, so that a nested object can be filled afterwards. The
 * container may be NULL, as it is after a shortage; the value is then freed. */
json_object *json_put(json_object *object, const char *key, json_object *value);
json_object *json_push(json_object *array, json_object *value);

void json_put_text(json_object *object, const char *key, span text);
void json_put_string(json_object *object, const char *key, const char *string);
void json_put_integer(json_object *object, const char *key, int64_t number);
void json_put_real(json_object *object, const char *key, double number);
void json_put_bool(json_object *object, const char *key, bool value);

/* These add an empty one, and return it. */
json_object *json_put_object(json_object *object, const char *key);
json_object *json_put_array(json_object *object, const char *key);
json_object *json_push_object(json_object *array);

/* Gives `to` a reference to a member of `from`, under the name `as`, unless it is absent or null. */
void json_share(json_object *to, const char *as, json_object *from, const char *key);
