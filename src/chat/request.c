/* request.c - what all protocols have in common, around each one's reader.
 *
 * request_read starts from the server's defaults. It reads the sampling fields, has the protocol's reader
 * fill in the conversation, and reads the guards and the switches for thinking. Then it decides how the
 * prompt ends, and compiles the reply's rules. */
#include "chat/request.h"

#include "base/numbers.h"
#include "base/shortage.h"
#include "chat/fields.h"

#include <math.h>
#include <stdlib.h>

static bool read_seed(json_object *body, int64_t *seed, error *err)
{
    json_object *value = json_get(body, "seed");
    if (value && !is_whole_number(value))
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

bool reasoning_place_named(span name, reasoning_place *out, error *err)
{
    if (span_is(name, "none"))
        *out = REASONING_IN_CONTENT;
    else if (span_is(name, "deepseek-legacy"))
        *out = REASONING_IN_BOTH;
    else if (span_is(name, "auto") || span_is(name, "deepseek"))
        *out = REASONING_APART;
    else
        return fail(err, "'%.*s' is not one of auto|none|deepseek|deepseek-legacy", SPAN_ARGS(name));
    return true;
}

void request_set_thinking(request *r, bool on)
{
    r->conversation.thinking = r->asks_to_think = on;
    r->skips_thinking = false;
}

/* These fields win over the protocol's own. Where a setting has two spellings, the one read last wins. */
static bool read_thinking(request *r, json_object *body, error *err)
{
    json_object *variables = NULL;
    bool thinking = false;
    if (!field_of_type(body, "chat_template_kwargs", json_type_object, &variables, err) ||
        !field_bool(body, "enable_thinking", &thinking, err) ||
        !request_read_template_variables(variables, &thinking, &r->conversation.preserve_thinking, err))
        return false;
    if (json_get(body, "enable_thinking") || json_get(variables, "enable_thinking"))
        request_set_thinking(r, thinking);
    r->asks_to_think |= json_get(body, "thinking_budget_tokens") || json_get(body, "reasoning_budget_tokens");
    return field_integer(body, "thinking_budget_tokens", NO_LIMIT, &r->thinking_budget, err) &&
           field_integer(body, "reasoning_budget_tokens", NO_LIMIT, &r->thinking_budget, err);
}

/* Returns whether the reply goes on from the last message. One that has no text, or only the reasoning's
 * tags, is dropped instead, and those tags decide whether the new turn starts by thinking. */
static bool continue_last_message(request *r)
{
    conversation *c = &r->conversation;
    message *last = conversation_last(c, ROLE_ASSISTANT);
    if (!r->may_continue || !last || call_count(last))
        return false;
    bool opens_reasoning = span_starts_with(buffer_span(&last->content), span_of(TAG_THINK));
    message_split_reasoning(last, true);
    if (last->content.size || last->reasoning.size) {
        c->ends_thinking = last->content.size == 0 && !last->closes_reasoning;
        return true;
    }
    r->skips_thinking |= last->closes_reasoning;
    c->ends_thinking = opens_reasoning && !last->closes_reasoning;
    conversation_drop_last(c);
    return false;
}

/* Decides how the prompt ends, and whether the reply starts by thinking. */
static void choose_ending(request *r)
{
    conversation *c = &r->conversation;
    if (r->is_closed)
        c->ending = ENDING_CLOSED;
    else
        c->ending = continue_last_message(r) ? ENDING_CONTINUED : ENDING_NEW_TURN;
    if (c->ending != ENDING_NEW_TURN || c->ends_thinking || !c->thinking || r->skips_thinking)
        return;
    bool is_short = !r->asks_to_think && r->max_tokens != NO_LIMIT && r->max_tokens <= SHORT_REPLY_TOKENS;
    if (r->thinking_budget == 0)
        r->guards_used = r->guards & GUARD_THINKING_BUDGET;
    else if (is_short)
        r->guards_used = r->guards & GUARD_SHORT_REPLY;
    c->ends_thinking = !r->guards_used;
}

static void settle_conversation(request *r)
{
    toolbox *tools = &r->conversation.tools;
    offered_tool *forced =
        r->demands.forced.size ? toolbox_find(tools, buffer_span(&r->demands.forced)) : NULL;
    if (forced && !forced->is_shown) /* it is deferred, and nothing has loaded it */
        toolbox_list(tools, forced);
    conversation_order_results(&r->conversation);
    choose_ending(r);
}

static bool read_guards(guard_set *guards, json_object *given, error *err)
{
    if (!given)
        return true;
    if (json_object_is_type(given, json_type_boolean)) {
        *guards = json_object_get_boolean(given) ? ALL_GUARDS : 0;
        return true;
    }
    if (!json_object_is_type(given, json_type_object))
        return fail(err, "'guards' must be true, false, or an object such as {\"tool-loop\": false}");
    struct json_object_iter entry;
    json_object_object_foreachC(given, entry)
    {
        guard_set named;
        bool on = true;
        if (!guards_named(span_of(entry.key), &named, err) || !field_bool(given, entry.key, &on, err))
            return false;
        *guards = on ? *guards | named : *guards & ~named;
    }
    return true;
}

/* `target` is a token's id in digits, followed by a NUL, or else text whose tokens all get the bias. An
 * `amount` of false bans them. */
static bool add_bias(request *r, const tokenizer *t, span target, bool is_number, json_object *amount,
                     error *err)
{
    bool bans = json_object_is_type(amount, json_type_boolean) && !json_object_get_boolean(amount);
    bool is_numeric =
        json_object_is_type(amount, json_type_int) || json_object_is_type(amount, json_type_double);
    double bias = bans ? -INFINITY : json_object_get_double(amount);
    double number = is_number ? strtod(target.data, NULL) : 0;
    if (!(bans || is_numeric) || isnan(bias))
        return fail(err, "'logit_bias' must give each token a number, or false");
    if (number < 0 || number >= tokenizer_vocabulary(t)->size)
        return fail(err, "'logit_bias' has token %.*s, which is outside the vocabulary", SPAN_ARGS(target));
    buffer ids = {0};
    if (is_number)
        buffer_append(&ids, &(int){(int)number}, sizeof(int));
    bool ok = is_number || tokenizer_encode(t, &(tokenizer_input){.text = target}, &ids, err);
    for (int i = 0; i < token_count(&ids); i++)
        buffer_append(&r->biases, (sample_candidate[]){sampler_bias(token_ids(&ids)[i], bias)},
                      sizeof(sample_candidate));
    buffer_free(&ids);
    return ok;
}

/* `given` is an object from targets to amounts, or an array of such pairs. A request's biases take the place
 * of the server's. */
static bool read_biases(request *r, json_object *given, const tokenizer *t, error *err)
{
    struct json_object_iter entry;
    if (!given)
        return true;
    if (!json_object_is_type(given, json_type_object) && !json_object_is_type(given, json_type_array))
        return fail(err, "'logit_bias' must be an object, or an array of pairs");
    if (json_object_is_type(given, json_type_object))
        json_object_object_foreachC(given, entry)
        {
            span target = span_of(entry.key);
            bool is_number = target.size && strspn(entry.key, "0123456789") == target.size;
            if (!add_bias(r, t, target, is_number, entry.val, err))
                return false;
        }
    for (size_t i = 0; i < json_length(given); i++) {
        json_object *target = json_at(json_at(given, i), 0);
        bool is_number = is_whole_number(target);
        if (!is_number && !json_object_is_type(target, json_type_string))
            return fail(err, "'logit_bias' must have pairs that start with a token's id, or with text");
        if (!add_bias(r, t, is_number ? span_of(json_object_get_string(target)) : json_text(target),
                      is_number, json_at(json_at(given, i), 1), err))
            return false;
    }
    r->sampling.biases = BUFFER_ITEMS(&r->biases, sample_candidate);
    r->sampling.bias_count = BUFFER_COUNT(&r->biases, sample_candidate);
    return no_shortage(err);
}

static bool read_breakers(request *r, json_object *body, error *err)
{
    json_object *given = NULL;
    if (!field_of_type(body, "dry_sequence_breakers", json_type_array, &given, err))
        return false;
    for (size_t i = 0; i < json_length(given); i++) {
        json_object *breaker = json_at(given, i);
        if (!json_object_is_type(breaker, json_type_string))
            return fail(err, "'dry_sequence_breakers': a breaker is a string");
        if (!dry_add_breaker(&r->breakers, json_text(breaker), err))
            return fail(err, "'dry_sequence_breakers': %s", err->message);
    }
    if (given)
        r->sampling.dry.breakers = buffer_span(&r->breakers);
    return true;
}

/* Front ends send all these fields whether DRY is on or not, some in other servers' forms. So the rest are
 * read only if the multiplier turns it on. */
static bool read_dry(request *r, json_object *body, error *err)
{
    dry_settings *d = &r->sampling.dry;
    return field_real(body, "dry_multiplier", (limits)PENALTY_LIMITS, &d->multiplier, err) &&
           (d->multiplier == 0 ||
            (field_real(body, "dry_base", (limits){1, DRY_GREATEST_BASE}, &d->base, err) &&
             field_integer(body, "dry_allowed_length", 0, &d->allowed_length, err) &&
             field_integer(body, "dry_penalty_last_n", -1, &d->window, err) && read_breakers(r, body, err)));
}

/* Applies --json-schema to a request that asks for no JSON itself. Each request parses its own copy, since
 * threads cannot share json-c's objects. */
static bool demand_server_schema(request *r, const char *schema, error *err)
{
    if (!schema || r->demands.wants_json || r->demands.schema || r->wants_summary)
        return true;
    bool ok = json_parse(span_of(schema), &r->server_schema, err);
    r->demands.schema = r->server_schema;
    r->demands.schema_field = "--json-schema";
    return ok;
}

/* The sampling fields and llama-server's additions. */
static bool read_additions(request *r, json_object *body, const tokenizer *t, error *err)
{
    if (json_text(json_get(body, "grammar")).size)
        return fail(err, "'grammar' (GBNF) is not supported; ask for a JSON schema instead");
    return field_bool(body, "cache_prompt", &r->reuse_prompt, err) &&
           read_sampling(&r->sampling, body, err) && read_dry(r, body, err) &&
           read_biases(r, json_get(body, "logit_bias"), t, err) &&
           field_integer(body, "id_slot", ANY_SLOT, &r->slot, err) &&
           field_bool(body, "ignore_eos", &r->ignore_end, err);
}

bool request_read(request *r, json_object *body, request_reader *read_protocol,
                  const request_defaults *defaults, const tokenizer *t, error *err)
{
    *r = (request){
        .body = json_object_get(body),
        .conversation = {.thinking = defaults->thinking, .preserve_thinking = defaults->preserve_thinking},
        .may_continue = defaults->continue_assistant,
        .sampling = defaults->sampling,
        .max_tokens = defaults->max_tokens,
        .thinking_budget = defaults->thinking_budget,
        .slot = ANY_SLOT,
        .ignore_end = defaults->ignore_end,
        .reuse_prompt = defaults->reuse_prompt,
        .alternatives = NO_LOGPROBS,
        .reasoning_place = defaults->reasoning_place};
    if (!json_object_is_type(body, json_type_object))
        return fail(err, "the request must be a JSON object");
    if (!read_additions(r, body, t, err) || !read_protocol(r, body, err) ||
        !demand_server_schema(r, defaults->schema, err))
        return false;
    if (!r->raw) {
        r->guards = defaults->guards;
        if (!read_guards(&r->guards, json_get(body, "guards"), err) || !read_thinking(r, body, err))
            return false;
        settle_conversation(r);
    }
    return no_shortage(err) && rules_make(&r->rules, &r->demands, &r->conversation.tools, err);
}

void request_free(request *r)
{
    conversation_free(&r->conversation);
    demands_free(&r->demands);
    rules_free(&r->rules);
    prompt_free(&r->prompt);
    buffer_free(&r->names.tool_list);
    buffer_free(&r->biases);
    buffer_free(&r->breakers);
    json_object_put(r->server_schema);
    buffer_free(&r->tokens);
    buffer_free(&r->marks);
    json_object_put(r->body);
}
