/* report.h - the parts of a reply that several protocols share. Private to this folder. */
#pragma once

#include "server/exchange.h"

/* Over all choices; a prompt that they share counts once. */
generation_result report_totals(const exchange *x);

/* OpenAI's "usage". Every choice must have ended. */
void report_usage(json_object *into, const exchange *x);

/* llama-server's "timings". */
void report_timings(json_object *into, const generation_result *g);

/* Those for all choices, and "guards" if any stepped in. Every choice must have ended. */
void report_outcome(json_object *into, const exchange *x);

/* llama-server's "prompt_progress". */
void report_progress(json_object *into, const choice *c);

/* A token that ends the turn has none. It need not be valid UTF-8. */
span report_token_text(const choice *c, int token);

/* An array for the tokens that have not been reported yet, or NULL if the request wants no logprobs. Its
 * items are already written, and cannot be looked into. */
json_object *report_logprobs(choice *c);

/* llama-server's names for the settings. */
json_object *report_settings(const sampling *s, int max_tokens);

/* The id, object, created, model and system_fingerprint of OpenAI's completions, and empty choices. */
json_object *report_envelope(const exchange *x, const char *object);

/* Adds one to its choices. `finish` may be NULL. */
json_object *report_choice(json_object *envelope, const choice *c, const char *finish);

/* Sends a choice's last chunk, and after the last choice's, the usage and the end of the stream. */
void report_last_chunk(exchange *x, json_object *chunk);
