/* exchange.c - the engine's thread posts raw records, and the worker's thread makes JSON of them.
 *
 * The worker prepares every choice, and then runs one job for them all. As they generate, the engine's thread
 * only copies each part, token and count into the job's posts, so no protocol's work delays a step. From
 * those the worker builds its own transcript, and calls the protocol. */
#include "server/exchange.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/numbers.h"
#include "base/shortage.h"
#include "chat/fields.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>

/* A longer name is not echoed, since every chunk would repeat it. */
#define LONGEST_MODEL_NAME 1024

typedef enum { POSTED_PART, POSTED_TOKEN, POSTED_PROGRESS, POSTED_END } posted_kind;

/* The head of each record that the engine's thread posts. `size` bytes follow it: a part's text, or a token's
 * token_logprobs. Records are not aligned. */
typedef struct {
    posted_kind kind;
    reply_part part; /* for POSTED_PART */
    int choice;
    generation_result so_far;
    size_t size;
} posted;

/* The engine's thread. */

static void post(const choice *c, posted_kind kind, reply_part part, span rest)
{
    posted head = {kind, part, c->index, c->reply.generation.result, rest.size};
    job_post(&c->exchange->job, (span){(const char *)&head, sizeof head}, rest);
}

static void post_part(void *context, reply_part part, span text)
{
    post(context, POSTED_PART, part, text);
}

static void post_token(void *context, const token_logprobs *logprobs)
{
    const choice *c = context;
    if (c->request->alternatives != NO_LOGPROBS || c->exchange->with_tokens)
        post(c, POSTED_TOKEN, 0, (span){(const char *)logprobs, sizeof *logprobs});
}

static void post_progress(void *context)
{
    post(context, POSTED_PROGRESS, 0, span_of(""));
}

static void post_end(void *context)
{
    const choice *c = context;
    exchange *x = c->exchange;
    post(c, POSTED_END, 0, span_of(""));
    assert(x->running > 0);
    x->running--;
    if (x->running == 0)
        job_done(&x->job);
}

static bool start(job *j, scheduler *s)
{
    exchange *x = (exchange *)j;
    /* A generation can end within scheduler_add. If the last one does, the worker may free the exchange, so
     * the loop reads nothing from it. */
    choice *all = x->choices;
    int count = x->choice_count;
    x->running = count;
    for (int i = 0; i < count; i++)
        scheduler_add(s, &all[i].reply.generation);
    return true;
}

/* The worker's thread. */

json_object *typed_object(const char *type)
{
    json_object *made = json_new_object();
    json_put_string(made, "type", type);
    return made;
}

/* False once any of the reply has been lost for lack of memory. It then cancels the generations, and nothing
 * more is sent but the error. */
static bool is_whole(exchange *x)
{
    x->lacked_memory |= !no_shortage(NULL);
    if (x->lacked_memory)
        atomic_store(worker_cancellation(x->service->worker), true);
    return !x->lacked_memory;
}

void exchange_send(exchange *x, json_object *event)
{
    assert(x->streamed);
    if (x->protocol->names_events)
        buffer_printf(&x->unsent, "event: %s\n", json_text(json_get(event, "type")).data);
    buffer_puts(&x->unsent, "data: ");
    json_write(&x->unsent, event);
    buffer_puts(&x->unsent, "\n\n");
    x->events_sent++;
    json_object_put(event);
}

/* Hands the events so far to the network thread. */
static void flush(exchange *x)
{
    if (is_whole(x) && x->unsent.size) {
        x->lacked_memory = !worker_stream(x->service->worker, buffer_span(&x->unsent));
        is_whole(x); /* cancels, if that failed */
        x->last_sent = clock_seconds();
    }
    buffer_free(&x->unsent);
}

static void end_block(exchange *x, choice *c)
{
    if (x->streamed && x->protocol->block_ends && transcript_length(&c->said))
        x->protocol->block_ends(x, c, transcript_at(&c->said, transcript_length(&c->said) - 1));
}

static void receive_part(exchange *x, choice *c, reply_part part, span text)
{
    bool begins = transcript_breaks_at(&c->said, part);
    if (begins)
        end_block(x, c);
    const block *b = transcript_add(&c->said, part, text);
    if (!b || !x->streamed)
        return;
    if (begins && x->protocol->block_begins)
        x->protocol->block_begins(x, c, b);
    if (part != REPLY_CALL) /* that part's text is the tool's name, which block_begins has sent */
        x->protocol->block_grows(x, c, b, text);
}

static bool is_answered(const choice *c)
{
    return c->ended && !c->reply.failed && c->so_far.end != END_CANCELLED;
}

static void log_choice(const choice *c)
{
    const generation_result *g = &c->so_far;
    const char *name = c->reply.generation.name;
    if (c->reply.failed) {
        log_warning("%s failed: %s", name, c->reply.failure.message);
        return;
    }
    buffer notes = {0};
    if (g->drafted)
        buffer_printf(&notes, "; %d of %d drafted were right", g->accepted, g->drafted);
    guards_describe(&notes, c->reply.guards_used);
    log_info("%s: %s; prompt %d cached + %d in %.2f s; %d generated in %.2f s%s", name,
             g->end == END_CANCELLED ? "cancelled" : finish_reason_name(c->reply.finish), g->cached,
             g->computed, g->prompt_seconds, g->generated, g->generation_seconds, buffer_span(&notes).data);
    buffer_free(&notes);
}

static void receive_end(exchange *x, choice *c)
{
    assert(!c->ended);
    c->ended = true;
    if (c->has_slot)
        chat_show_reply(x->service->chat, c->reply.generation.name, &c->reply, &c->stem);
    log_choice(c);
    client_count_reply(x->service->client, &c->so_far);
    if (!is_answered(c)) { /* the whole request fails, so its other choices can stop */
        atomic_store(worker_cancellation(x->service->worker), true);
        return;
    }
    end_block(x, c);
    if (x->streamed && x->protocol->choice_ends)
        x->protocol->choice_ends(x, c);
}

/* The first report comes as the choice takes its slot, when it is known how much of the prompt was cached. */
static void receive_progress(exchange *x, choice *c)
{
    if (!c->has_slot)
        c->stem = chat_show_prompt(x->service->chat, c->reply.generation.name, c->request, c->so_far.cached);
    c->has_slot = true;
    if (x->streamed && x->with_progress && x->protocol->progress)
        x->protocol->progress(x, c);
}

static void receive_record(exchange *x, const posted *head, span rest)
{
    assert(head->choice >= 0 && head->choice < x->choice_count);
    choice *c = &x->choices[head->choice];
    c->so_far = head->so_far;
    switch (head->kind) {
    case POSTED_PART: receive_part(x, c, head->part, rest); break;
    case POSTED_TOKEN: buffer_add(&c->logprobs, rest); break;
    case POSTED_PROGRESS: receive_progress(x, c); break;
    case POSTED_END: receive_end(x, c); break;
    }
}

/* The job's `receive`. It is called at intervals even with no records, which is what keeps a stream alive. */
static void receive(job *j, span records)
{
    exchange *x = (exchange *)j;
    while (records.size && is_whole(x)) {
        posted head;
        assert(records.size >= sizeof head);
        memcpy(&head, records.data, sizeof head);
        assert(records.size - sizeof head >= head.size);
        receive_record(x, &head, (span){records.data + sizeof head, head.size});
        records = span_from(records, sizeof head + head.size);
    }
    int period = x->service->options->ping_seconds;
    if (x->streamed && x->unsent.size == 0 && period > 0 && clock_seconds() - x->last_sent > period)
        x->protocol->keep_alive(x);
    flush(x);
}

static void destroy(exchange *x)
{
    for (choice *c = x->choices; c && c < x->choices + x->choice_count; c++) {
        reply_close(&c->reply);
        request_free(&c->own_request);
        transcript_free(&c->said);
        buffer_free(&c->logprobs);
    }
    buffer_free(&x->unsent);
    free(x->choices);
    free(x);
}

/* The stream has had its 200, so the error is its last event. An earlier shortage is forgotten, or that event
 * would be held back too. */
static void stream_failure(exchange *x, int status, const char *cause)
{
    shortage_forget();
    x->lacked_memory = false;
    if (x->protocol->failure)
        x->protocol->failure(x, cause);
    else
        exchange_send(x, http_error_body(x->http, status, cause));
    flush(x);
}

/* Ends the stream, or prepares the whole reply. `done` is the result of jobs_run. A choice that failed
 * because the server is stopping counts as a 503, and any other failure as a 500. */
static void finish(exchange *x, bool done)
{
    int status = done ? HTTP_OK : HTTP_SERVUNAVAIL;
    const char *cause = "the server stopped before the reply was complete";
    for (const choice *c = x->choices; done && c < x->choices + x->choice_count; c++)
        if (c->reply.failed && !engine_is_interrupted(x->service->chat->engine)) {
            status = HTTP_INTERNAL;
            cause = c->reply.failure.message;
        } else if (!is_answered(c) && status == HTTP_OK) {
            status = HTTP_SERVUNAVAIL;
        }
    if (x->streamed && status == HTTP_OK && x->protocol->close) {
        x->protocol->close(x);
        flush(x);
    }
    if (!is_whole(x)) {
        status = HTTP_INTERNAL;
        cause = "not enough memory";
    }
    if (x->streamed && status != HTTP_OK)
        stream_failure(x, status, cause);
    if (!x->streamed)
        http_send_json(x->http, status,
                       status == HTTP_OK ? x->protocol->whole(x) : http_error_body(x->http, status, cause));
}

static exchange *create(const service *s, struct evhttp_request *http, json_object *body, const protocol *p)
{
    exchange *x = calloc(1, sizeof *x);
    if (!x) {
        http_send_error(http, HTTP_INTERNAL, "not enough memory");
        return NULL;
    }
    span asked = json_text(json_get(body, "model"));
    *x = (exchange){.job = {.start = start, .receive = receive},
                    .http = http,
                    .service = s,
                    .protocol = p,
                    .body = body,
                    .model = asked.size && asked.size <= LONGEST_MODEL_NAME ? asked : s->model_id,
                    .created = time(NULL)};
    snprintf(x->id, sizeof x->id, "%s%016" PRIx64, p->id_prefix, random_entropy());
    return x;
}

/* How many prompts a "prompt" field lists, up to one more than is allowed; 0 if it is a single prompt. An
 * array with a token id in it is a single prompt. */
static int count_prompts(json_object *given)
{
    for (size_t i = 0; i < json_length(given); i++)
        if (json_object_is_type(json_at(given, i), json_type_int))
            return 0;
    return (int)min_size(json_length(given), MAX_CHOICES + 1);
}

/* `given` is the prompt, and is used only by a raw protocol. */
static bool prepare_request(const exchange *x, json_object *given, request *out, error *err)
{
    const service *s = x->service;
    if (x->protocol->raw)
        return chat_prepare_raw(s->chat, s->client->tenant, out, x->body, given, err);
    return chat_prepare_for(s->chat, s->client->tenant, out, x->body, x->protocol->read, err);
}

static bool prepare_choices(exchange *x, error *err)
{
    json_object *given = json_get(x->body, "prompt");
    int per_prompt = 1, listed = x->protocol->raw ? count_prompts(given) : 0;
    if (x->protocol->has_choices && !field_integer(x->body, "n", 1, &per_prompt, err))
        return false;
    if (per_prompt > MAX_CHOICES || per_prompt * listed > MAX_CHOICES)
        return fail(err, "a request can have at most %d replies, counting 'n' for each prompt", MAX_CHOICES);
    int count = per_prompt * max_int(listed, 1);
    x->choices = calloc((size_t)count, sizeof *x->choices);
    if (!x->choices)
        return out_of_memory(err);
    x->choice_count = count;
    for (int i = 0; i < count; i++) {
        choice *c = &x->choices[i];
        c->exchange = x;
        c->index = i;
        choice *first = &x->choices[i - i % per_prompt]; /* the choices for one prompt share its request */
        c->request = &first->own_request;
        if (c != first)
            continue;
        json_object *own = listed ? json_at(given, (size_t)(i / per_prompt)) : given;
        if (!prepare_request(x, own, &c->own_request, err))
            return false;
    }
    return true;
}

static bool read_options(exchange *x, error *err)
{
    /* A raw stream has its token ids unless the request says otherwise. */
    x->with_tokens = x->protocol->raw && json_object_get_boolean(json_get(x->body, "stream"));
    return field_bool(x->body, "stream", &x->streamed, err) &&
           field_bool(x->body, "return_progress", &x->with_progress, err) &&
           field_bool(x->body, "return_tokens", &x->with_tokens, err) &&
           field_bool(x->body, "timings_per_token", &x->with_timings, err) &&
           field_of_type(x->body, "stream_options", json_type_object, &(json_object *){NULL}, err) &&
           field_bool(json_get(x->body, "stream_options"), "include_usage", &x->with_usage, err);
}

static bool open_replies(exchange *x, error *err)
{
    for (choice *c = x->choices; c < x->choices + x->choice_count; c++) {
        reply_listener listener = {post_part, post_token, post_progress, post_end, c};
        generation *g = &c->reply.generation;
        if (!reply_open(&c->reply, c->request, c->index, chat_reply_setting(x->service->chat), listener, err))
            return false;
        g->cancel = worker_cancellation(x->service->worker);
        snprintf(g->name, sizeof g->name, x->choice_count > 1 ? "%s/%d" : "%s", x->id, c->index);
    }
    return true;
}

void exchange_open_stream(exchange *x)
{
    assert(x->streamed);
    http_add_header(x->http, "Content-Type", "text/event-stream");
    http_add_header(x->http, "Cache-Control", "no-cache");
    http_add_header(x->http, "X-Accel-Buffering", "no"); /* or nginx holds events back */
    worker_open_stream(x->service->worker);
    x->last_sent = clock_seconds();
    if (x->protocol->open)
        x->protocol->open(x);
    flush(x);
}

/* Refuses the request if any of its prompts leaves no room for a reply, and returns whether it did. */
static bool refuse_overflow(exchange *x)
{
    const chat *assistant = x->service->chat;
    error err;
    int i = 0;
    while (i < x->choice_count && chat_fits(assistant, x->choices[i].request, &err))
        i++;
    if (i >= x->choice_count)
        return false;
    json_object *body = http_error_body(x->http, HTTP_BADREQUEST, err.message);
    if (x->protocol->overflow) {
        body = x->protocol->overflow(x, body);
    } else {
        json_object *detail = json_get(body, "error");
        json_put_string(detail, "type", "exceed_context_size_error");
        json_put_integer(detail, "n_prompt_tokens", token_count(&x->choices[i].request->tokens));
        json_put_integer(detail, "n_ctx", engine_plan(assistant->engine)->capacity.context);
    }
    log_info("%s: %s", x->id, err.message);
    if (body || x->last_sent == 0) /* with no stream open, NULL means that memory ran out */
        http_send_json(x->http, HTTP_BADREQUEST, body);
    else
        flush(x);
    return true;
}

static void run(exchange *x)
{
    error err;
    if (!read_options(x, &err) || !prepare_choices(x, &err) || !open_replies(x, &err)) {
        http_send_error(x->http, HTTP_BADREQUEST, err.message);
    } else if (!refuse_overflow(x)) {
        if (x->streamed)
            exchange_open_stream(x);
        finish(x, jobs_run(x->service->jobs, &x->job, x->service->worker));
    }
}

void exchange_begin(const service *s, struct evhttp_request *http, json_object *body, const protocol *p)
{
    if (!jobs_take_seat(s->jobs, http))
        return;
    exchange *x = create(s, http, body, p);
    if (x) {
        run(x);
        destroy(x);
    }
    jobs_leave_seat(s->jobs);
}

bool exchange_inspect(const service *s, struct evhttp_request *http, json_object *body, const protocol *p,
                      request *out)
{
    error err;
    assert(!p->raw);
    *out = (request){0};
    bool ok = chat_prepare_for(s->chat, s->client->tenant, out, body, p->read, &err);
    if (!ok) {
        request_free(out);
        http_send_error(http, HTTP_BADREQUEST, err.message);
    }
    return ok;
}

void exchange_count_tokens(const service *s, struct evhttp_request *http, json_object *body,
                           const protocol *p)
{
    request r;
    if (!exchange_inspect(s, http, body, p, &r))
        return;
    json_object *counted = json_new_object();
    if (span_contains(http_path(http), "/input_tokens")) /* OpenAI's routes, and not Anthropic's */
        json_put_string(counted, "object", "response.input_tokens");
    json_put_integer(counted, "input_tokens", token_count(&r.tokens));
    http_send_json(http, HTTP_OK, counted);
    request_free(&r);
}
