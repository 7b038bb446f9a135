/* run.c - `lagoon run`: answers one prompt, or chats in the terminal.
 *
 * The answer goes to standard output and the reasoning to standard error, so that scripts get only the
 * answer. The main thread runs the engine itself, with no server. */
#include "base/log.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "cli/file_notes.h"
#include "cli/terminal.h"

#include <stdio.h>
#include <unistd.h>

#define MAX_PROMPT_FILE (16 * MIB)

typedef struct {
    chat chat;
    json_object *body,
        *messages;         /* a Chat Completions request, and the array in it that holds the conversation */
    size_t fixed_messages; /* how many /clear keeps: the system message, if there is one */
    buffer reasoning, content; /* of the current reply */
} talk;

/* On a terminal, the model's text must not be able to move the cursor or retitle the window. */
static void show(FILE *to, span text, bool dim)
{
    bool on_terminal = isatty(fileno(to));
    fputs(on_terminal && dim ? "\033[2m" : "", to);
    for (size_t i = 0; i < text.size;) {
        bool is_layout = text.data[i] == '\n' || text.data[i] == '\t';
        size_t hidden =
            on_terminal && !is_layout ? utf8_control_size((span){text.data + i, text.size - i}) : 0;
        if (!hidden)
            fputc(text.data[i], to);
        i += hidden ? hidden : 1;
    }
    fputs(on_terminal && dim ? "\033[0m" : "", to);
    fflush(to);
}

static void show_part(void *context, reply_part part, span text)
{
    talk *t = context;
    bool thinking = part == REPLY_REASONING;
    if (!thinking && t->reasoning.size && !t->content.size)
        fputs("\n\n", stderr);
    show(thinking ? stderr : stdout, text, thinking);
    buffer_add(thinking ? &t->reasoning : &t->content, text);
}

static json_object *add_message(talk *t, const char *speaker, span content)
{
    json_object *added = json_push(t->messages, json_new_object());
    json_put_string(added, "role", speaker);
    json_put_text(added, "content", content);
    return added;
}

static void keep_messages(talk *t, size_t count)
{
    if (json_length(t->messages) > count)
        json_object_array_del_idx(t->messages, count, json_length(t->messages) - count);
}

/* Ends the reply's line, and logs its counts and times. */
static void report(const talk *t, const reply_result *result)
{
    const generation_result *g = &result->generation;
    if (t->content.size || t->reasoning.size)
        fputc('\n', t->content.size ? stdout : stderr);
    fflush(stdout);
    if (g->end == END_LIMIT && t->reasoning.size && !t->content.size)
        log_warning(
            "the limit came while the model was still thinking; raise -n or -c, or use --reasoning off");
    buffer guards = {0};
    guards_describe(&guards, result->guards_used);
    log_info("[%s; prompt: %d tokens in %.2f s; reply: %d tokens in %.2f s%s]",
             g->end == END_CANCELLED ? "interrupted" : finish_reason_name(result->finish), g->computed,
             g->prompt_seconds, g->generated, g->generation_seconds, buffer_span(&guards).data);
    buffer_free(&guards);
}

/* A failure leaves the conversation as it was. */
static bool answer(talk *t, span question, const atomic_bool *cancel, error *err)
{
    if (!utf8_is_valid(question))
        return fail(err, "the prompt is not UTF-8 text");
    size_t before = json_length(t->messages);
    request r;
    reply_result result;
    buffer_truncate(&t->reasoning, 0);
    buffer_truncate(&t->content, 0);
    add_message(t, "user", question);
    bool ok = chat_prepare(&t->chat, &r, t->body, err) &&
              chat_reply(&t->chat, &r, (reply_sink){show_part, t}, cancel, &result, err);
    request_free(&r);
    if (!ok) {
        keep_messages(t, before);
        return false;
    }
    report(t, &result);
    json_put_text(add_message(t, "assistant", buffer_span(&t->content)), "reasoning_content",
                  buffer_span(&t->reasoning));
    return true;
}

static bool converse(talk *t, error *err)
{
    terminal input;
    buffer entry = {0};
    bool ok = true;
    terminal_open(&input);
    if (input.editor)
        log_info("Ctrl-C stops an answer. /clear starts again. /exit or Ctrl-D leaves. End a line with \\ to "
                 "continue it.");
    while (ok && terminal_read(&input, &entry)) {
        span line = span_trim(buffer_span(&entry));
        if (span_is(line, "/exit"))
            break;
        if (span_is(line, "/clear")) {
            keep_messages(t, t->fixed_messages);
        } else if (line.size && !answer(t, buffer_span(&entry), terminal_catch_interrupt(), err)) {
            ok = input.editor != NULL; /* a person can try something else; a script should stop */
            if (ok)
                log_warning("%s", err->message);
        }
    }
    terminal_close(&input);
    buffer_free(&entry);
    return ok;
}

bool run_main(const run_options *o, error *err)
{
    if (o->prompt && o->prompt_file)
        return fail(err, "give -p or -f, not both");
    talk t = {.body = json_new_object()};
    buffer question = {0};
    t.messages = json_put(t.body, "messages", json_new_array());
    if (o->system)
        add_message(&t, "system", span_of(o->system));
    t.fixed_messages = json_length(t.messages);
    buffer_puts(&question, o->prompt ? o->prompt : "");
    bool ok = (!o->prompt_file || read_text_file(o->prompt_file, MAX_PROMPT_FILE, &question, err)) &&
              chat_open(&t.chat, &o->chat, err);
    if (ok)
        file_notes_log(engine_model(t.chat.engine), &o->chat);
    ok = ok && engine_load(t.chat.engine, err) &&
         (o->prompt || o->prompt_file ? answer(&t, buffer_span(&question), NULL, err) : converse(&t, err));
    chat_close(&t.chat);
    json_object_put(t.body);
    buffer_free(&question);
    buffer_free(&t.reasoning);
    buffer_free(&t.content);
    return ok;
}
