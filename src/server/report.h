/* report.h - the parts of a reply that several protocols share. Private to this folder.
 *
 * Whatever takes an exchange or a choice runs on its worker's thread. The caller owns the JSON that is
 * returned, except from report_choice. */
#pragma once

#include "server/exchange.h"

/* Sums over all choices. A prompt that they share counts once, and the time of generation is the longest,
 * since they run together. */
generation_result report_totals(const exchange *x);

/* OpenAI's "usage". Every choice must have ended. */
void report_usage(json_object *into, const exchange *x);

/* llama-server's "timings". */
void report_timings(json_object *into, const generation_result *g);

/* The "timings" of all choices together, and "guards" if any stepped in. Every choice must have ended. */
void report_outcome(json_object *into, const exchange *x);

/* llama-server's "prompt_progress". */
void report_progress(json_object *into, const choice *c);

/* A token's bytes, which need not be valid UTF-8. A token that ends the turn has none. */
span report_token_text(const choice *c, int token);

/* An array for the tokens that have not been reported yet, or NULL if the request wants no logprobs. Either
 * way they then count as reported. Its items are already written, and cannot be looked into. */
json_object *report_logprobs(choice *c);

/* llama-server's names for the settings. */
json_object *report_settings(const sampling *s, int max_tokens);

/* The id, object, created, model and system_fingerprint of OpenAI's completions, and empty choices. */
json_object *report_envelope(const exchange *x, const char *object);

/* Adds an entry to the envelope's "choices", and returns it to be filled. `finish` may be NULL. */
json_object *report_choice(json_object *envelope, const choice *c, const char *finish);

/* Sends a choice's last chunk, and takes ownership of it. If every choice has ended and none has failed, it
 * also ends the stream: the usage if that was asked for, the timings on the final chunk, and [DONE]. */
void report_last_chunk(exchange *x, json_object *chunk);
