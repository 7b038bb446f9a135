#include "chat/request.h"

#include "base/numbers.h"
#include "base/shortage.h"
#include "chat/fields.h"

#include <math.h>
#include <stdlib.h>

#define MAX_STOP_BYTES 1024
#define BAN 1e9 /* a bias beyond any logit, that many of still add up to a number */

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

bool reasoning_place_named(span name, reasoning_place *out, error *err)
{
    *out = span_is(name, "none")              ? REASONING_IN_CONTENT
           : span_is(name, "deepseek-legacy") ? REASONING_IN_BOTH
                                              : REASONING_APART;
    return *out != REASONING_APART || span_is(name, "auto") || span_is(name, "deepseek") ||
           fail(err, "'%.*s' is not one of auto|none|deepseek|deepseek-legacy", SPAN_ARGS(name));
}

/* The most specific spelling wins. */
static bool read_thinking(request *r, json_object *body, bool *asked, error *err)
{
    conversation *c = &r->conversation;
    json_object *effort = NULL, *variables = NULL;
    if (!field_of_type(body, "reasoning_effort", json_type_string, &effort, err) ||
        !field_of_type(body, "chat_template_kwargs", json_type_object, &variables, err))
        return false;
    c->thinking = c->thinking && !span_is(json_text(effort), "none");
    *asked = (effort && !span_is(json_text(effort), "minimal")) || json_get(body, "enable_thinking") ||
             json_get(variables, "enable_thinking") || json_get(body, "thinking_budget_tokens");
    reasoning_place place; /* other servers give this field other values, which mean nothing here */
    if (json_get(body, "reasoning_format") &&
        reasoning_place_named(json_text(json_get(body, "reasoning_format")), &place, err))
        r->reasoning_place = place;
    return field_bool(body, "enable_thinking", &c->thinking, err) &&
           field_integer(body, "thinking_budget_tokens", NO_LIMIT, &r->thinking_budget, err) &&
           request_read_template_variables(variables, &c->thinking, &c->preserve_thinking, err);
}

/* How the prompt ends, and whether the reply starts by thinking. */
static void choose_ending(request *r, bool open, bool may_continue, bool asked_to_think)
{
    conversation *c = &r->conversation;
    message *last = &c->messages[c->count - 1];
    bool continues = open && may_continue && last->role == ROLE_ASSISTANT && !last->calls;
    c->ending = !open ? ENDING_CLOSED : continues ? ENDING_CONTINUED : ENDING_NEW_TURN;
    if (continues && (last->content.size || last->reasoning.size)) {
        c->ends_thinking = last->content.size == 0;
        return;
    }
    if (continues) { /* an empty message to continue is a new turn */
        c->ending = ENDING_NEW_TURN;
        c->count--;
    }
    if (!open || !c->thinking)
        return;
    bool is_short = !asked_to_think && r->max_tokens != NO_LIMIT && r->max_tokens <= SHORT_REPLY_TOKENS;
    r->guards_used = r->guards & (r->thinking_budget == 0 ? GUARD_THINKING_BUDGET
                                  : is_short              ? GUARD_SHORT_REPLY
                                                          : 0);
    c->ends_thinking = !r->guards_used;
}

static bool read_conversation(request *r, json_object *body, const request_defaults *defaults, error *err)
{
    conversation *c = &r->conversation;
    bool open = true, may_continue = defaults->continue_assistant, asked_to_think;
    if (!conversation_read(c, body, err) || !read_thinking(r, body, &asked_to_think, err) ||
        !field_bool(body, "add_generation_prompt", &open, err) ||
        !field_bool(body, "continue_final_message", &may_continue, err))
        return false;
    if (r->reasoning_place != REASONING_APART)
        conversation_split_reasoning(c);
    if (span_is(json_text(json_get(body, "tool_choice")), "none")) {
        json_object_put(c->tools);
        c->tools = NULL;
    }
    choose_ending(r, open || json_object_get_boolean(json_get(body, "continue_final_message")), may_continue,
                  asked_to_think);
    return true;
}

static bool read_guards(guard_set *guards, json_object *given, error *err)
{
    if (!given || json_object_is_type(given, json_type_boolean)) {
        *guards = !given ? *guards : json_object_get_boolean(given) ? ALL_GUARDS : 0;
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

/* `target` is a token's number, or text whose tokens all get the bias. false bans them. */
static bool add_bias(request *r, const tokenizer *t, span target, bool is_number, json_object *amount,
                     error *err)
{
    bool bans = json_object_is_type(amount, json_type_boolean) && !json_object_get_boolean(amount);
    double bias = bans ? -BAN : json_object_get_double(amount),
           number = is_number ? strtod(target.data, NULL) : 0;
    if ((!bans && !json_object_is_type(amount, json_type_int) &&
         !json_object_is_type(amount, json_type_double)) ||
        isnan(bias))
        return fail(err, "'logit_bias' must give each token a number, or false");
    if (number < 0 || number >= tokenizer_vocabulary(t)->size)
        return fail(err, "'logit_bias' has token %.*s, which is outside the vocabulary", SPAN_ARGS(target));
    buffer ids = {0};
    if (is_number)
        buffer_append(&ids, &(int){(int)number}, sizeof(int));
    bool ok = is_number || tokenizer_encode(t, &(tokenizer_input){.text = target}, &ids, err);
    for (int i = 0; i < token_count(&ids); i++)
        buffer_append(&r->biases, &(sample_candidate){token_ids(&ids)[i], (float)fmax(fmin(bias, BAN), -BAN)},
                      sizeof(sample_candidate));
    buffer_free(&ids);
    return ok;
}

static bool read_biases(request *r, json_object *given, const tokenizer *t, error *err)
{
    struct json_object_iter entry;
    if (given && !json_object_is_type(given, json_type_object) &&
        !json_object_is_type(given, json_type_array))
        return fail(err, "'logit_bias' must be an object, or an array of pairs");
    if (json_object_is_type(given, json_type_object))
        json_object_object_foreachC(given, entry)
        {
            if (!add_bias(r, t, span_of(entry.key),
                          entry.key[0] && !entry.key[strspn(entry.key, "0123456789")], entry.val, err))
                return false;
        }
    for (size_t i = 0; i < json_length(given); i++) {
        json_object *target = json_at(json_at(given, i), 0);
        bool is_number = json_object_is_type(target, json_type_int);
        if (!add_bias(r, t, is_number ? span_of(json_object_get_string(target)) : json_text(target),
                      is_number, json_at(json_at(given, i), 1), err))
            return false;
    }
    r->sampling.biases = BUFFER_ITEMS(&r->biases, sample_candidate);
    r->sampling.bias_count = BUFFER_COUNT(&r->biases, sample_candidate);
    return no_shortage(err);
}

/* "logprobs" is a switch in a chat, and a count in a completion. */
static bool read_odds(request *r, json_object *body, error *err)
{
    bool wanted = json_object_is_type(json_get(body, "logprobs"), json_type_int);
    int count = 0, probabilities = 0;
    if (!(wanted ? field_integer(body, "logprobs", 0, &count, err)
                 : field_bool(body, "logprobs", &wanted, err)) ||
        !field_integer(body, "top_logprobs", 0, &count, err) ||
        !field_integer(body, "n_probs", 0, &probabilities, err) ||
        !field_bool(body, "post_sampling_probs", &r->odds_of_draw, err))
        return false;
    r->alternatives = wanted || probabilities ? max_int(count, probabilities) : NO_ODDS;
    return r->alternatives <= MAX_ALTERNATIVES ||
           fail(err, "'top_logprobs' and 'n_probs' can be at most %d", MAX_ALTERNATIVES);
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

bool request_read(request *r, json_object *body, bool raw, const request_defaults *defaults,
                  const tokenizer *t, error *err)
{
    *r = (request){
        .raw = raw,
        .conversation = {.thinking = defaults->thinking, .preserve_thinking = defaults->preserve_thinking},
        .sampling = defaults->sampling,
        .max_tokens = defaults->max_tokens,
        .thinking_budget = defaults->thinking_budget,
        .slot = ANY_SLOT,
        .reuse_prompt = defaults->reuse_prompt,
        .guards = raw ? 0 : defaults->guards,
        .reasoning_place = defaults->reasoning_place};
    if (!json_object_is_type(body, json_type_object))
        return fail(err, "the request must be a JSON object");
    return read_sampling(&r->sampling, body, err) && read_biases(r, json_get(body, "logit_bias"), t, err) &&
           read_stop(r, body, err) && read_odds(r, body, err) &&
           field_integer(body, "n_predict", NO_LIMIT, &r->max_tokens, err) &&
           field_integer(body, "max_tokens", NO_LIMIT, &r->max_tokens, err) &&
           field_integer(body, "max_completion_tokens", NO_LIMIT, &r->max_tokens, err) &&
           field_integer(body, "id_slot", ANY_SLOT, &r->slot, err) &&
           field_bool(body, "ignore_eos", &r->ignore_end, err) &&
           field_bool(body, "cache_prompt", &r->reuse_prompt, err) &&
           (raw || (read_guards(&r->guards, json_get(body, "guards"), err) &&
                    read_conversation(r, body, defaults, err))) &&
           rules_read(&r->rules, body, r->conversation.tools, err);
}

void request_free(request *r)
{
    conversation_free(&r->conversation);
    rules_free(&r->rules);
    json_object_put(r->stop);
    prompt_free(&r->prompt);
    buffer_free(&r->biases);
    buffer_free(&r->tokens);
    buffer_free(&r->marks);
}
