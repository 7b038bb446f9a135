#include "chat/request.h"

#include "base/numbers.h"
#include "chat/fields.h"

#define MAX_STOP_BYTES 1024

static bool read_seed(json_object *body, int64_t *seed, error *err)
{
    json_object *value = json_get(body, "seed");
    if (value && !json_object_is_type(value, json_type_int) && !json_object_is_type(value, json_type_double))
        return fail(err, "'seed' must be a whole number");
    *seed = value ? json_object_get_int64(value) : *seed;
    return true;
}

static bool read_sampling(sampling *s, json_object *body, error *err)
{
    return field_real(body, "temperature", (limits)TEMPERATURE_LIMITS, &s->temperature, err) &&
           field_integer(body, "top_k", -1, &s->top_k, err) &&
           field_real(body, "top_p", (limits)SHARE_LIMITS, &s->top_p, err) &&
           field_real(body, "min_p", (limits)SHARE_LIMITS, &s->min_p, err) &&
           field_real(body, "repetition_penalty", (limits)REPEAT_PENALTY_LIMITS, &s->repeat_penalty, err) &&
           field_real(body, "repeat_penalty", (limits)REPEAT_PENALTY_LIMITS, &s->repeat_penalty, err) &&
           field_real(body, "presence_penalty", (limits)PENALTY_LIMITS, &s->presence_penalty, err) &&
           field_real(body, "frequency_penalty", (limits)PENALTY_LIMITS, &s->frequency_penalty, err) &&
           field_integer(body, "repeat_last_n", -1, &s->penalty_window, err) &&
           read_seed(body, &s->seed, err);
}

bool request_read_template_variables(json_object *variables, bool *thinking, bool *preserve, error *err)
{
    return field_bool(variables, "enable_thinking", thinking, err) &&
           field_bool(variables, "preserve_thinking", preserve, err);
}

/* The most specific spelling wins. */
static bool read_thinking(conversation *c, json_object *body, error *err)
{
    json_object *effort = NULL, *variables = NULL;
    if (!field_of_type(body, "reasoning_effort", json_type_string, &effort, err) ||
        !field_of_type(body, "chat_template_kwargs", json_type_object, &variables, err))
        return false;
    c->thinking = c->thinking && !span_is(json_text(effort), "none");
    return field_bool(body, "enable_thinking", &c->thinking, err) &&
           request_read_template_variables(variables, &c->thinking, &c->preserve_thinking, err);
}

static bool read_stop(request *r, json_object *body, error *err)
{
    json_object *stop = json_get(body, "stop");
    bool is_list = json_object_is_type(stop, json_type_array);
    size_t count = is_list ? json_length(stop) : stop != NULL;
    if (count > PARSER_MAX_STOPS)
        return fail(err, "'stop' has more than %d strings", PARSER_MAX_STOPS);
    for (size_t i = 0; i < count; i++) {
        json_object *item = is_list ? json_object_array_get_idx(stop, i) : stop;
        if (!json_object_is_type(item, json_type_string) || json_text(item).size > MAX_STOP_BYTES)
            return fail(err, "'stop' must be a string or an array of strings, of at most %d bytes each",
                        MAX_STOP_BYTES);
    }
    r->stop = json_object_get(stop);
    return true;
}

static bool read_tool_choice(conversation *c, json_object *body, error *err)
{
    json_object *choice = json_get(body, "tool_choice");
    if (span_is(json_text(choice), "none")) {
        json_object_put(c->tools);
        c->tools = NULL;
        return true;
    }
    return !choice || span_is(json_text(choice), "auto") ||
           fail(err, "'tool_choice' must be \"auto\" or \"none\"; forcing a call is not supported");
}

/* Ignoring these would give a reply that looks right and is not what was asked for. */
static bool refuse_unsupported(json_object *body, error *err)
{
    json_object *format = json_get(body, "response_format"), *bias = json_get(body, "logit_bias");
    int choices = 1;
    bool logprobs = false;
    if (!field_integer(body, "n", 1, &choices, err) || !field_bool(body, "logprobs", &logprobs, err))
        return false;
    const struct {
        const char *name;
        bool asked;
    } features[] = {
        {"'n' above 1", choices > 1},
        {"'logprobs'", logprobs},
        {"'logit_bias'", json_length(bias) || (json_object_is_type(bias, json_type_object) &&
                                               json_object_object_length(bias))},
        {"a 'response_format' other than text",
         format && !span_is(json_text(json_get(format, "type")), "text")},
        {"'json_schema'", json_get(body, "json_schema") != NULL},
        {"'grammar'", json_text(json_get(body, "grammar")).size > 0},
    };
    for (int i = 0; i < COUNT_OF(features); i++)
        if (features[i].asked)
            return fail(err, "%s is not supported", features[i].name);
    return true;
}

bool request_read(request *r, json_object *body, const request_defaults *defaults, error *err)
{
    *r = (request){.conversation = {.thinking = defaults->thinking,
                                    .preserve_thinking = defaults->preserve_thinking,
                                    .generation_prompt = true},
                   .sampling = defaults->sampling,
                   .max_tokens = defaults->max_tokens,
                   .reuse_prompt = true};
    conversation *c = &r->conversation;
    if (!json_object_is_type(body, json_type_object))
        return fail(err, "the request must be a JSON object");
    return conversation_read(c, body, err) && read_thinking(c, body, err) && read_tool_choice(c, body, err) &&
           field_bool(body, "add_generation_prompt", &c->generation_prompt, err) &&
           read_sampling(&r->sampling, body, err) && read_stop(r, body, err) &&
           field_integer(body, "n_predict", NO_LIMIT, &r->max_tokens, err) &&
           field_integer(body, "max_tokens", NO_LIMIT, &r->max_tokens, err) &&
           field_integer(body, "max_completion_tokens", NO_LIMIT, &r->max_tokens, err) &&
           field_bool(body, "ignore_eos", &r->ignore_end, err) &&
           field_bool(body, "cache_prompt", &r->reuse_prompt, err) && refuse_unsupported(body, err);
}

void request_free(request *r)
{
    conversation_free(&r->conversation);
    json_object_put(r->stop);
    buffer_free(&r->tokens);
}
