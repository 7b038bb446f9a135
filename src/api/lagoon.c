/* lagoon.c - the public interface of include/lagoon.h, over the chat layer.
 *
 * A handle owns one `chat`. There is no thread for the engine here: the caller's drives the scheduler, and so
 * also calls the listener. */
#include "lagoon.h"

#include "base/shortage.h"
#include "chat/chat.h"

#include <stdio.h>
#include <stdlib.h>

struct lagoon {
    chat chat;
};

const char *lagoon_version(void)
{
    return LAGOON_VERSION;
}

/* Copies the message, if the caller wants it, and is false. */
static bool report(lagoon_error *out, const error *err)
{
    if (out)
        snprintf(out->message, sizeof out->message, "%s", err->message);
    return false;
}

lagoon *lagoon_open(const char *path, int context, int threads, lagoon_error *out)
{
    error err;
    chat_options options = CHAT_DEFAULTS;
    /* No prompt cache: the caller has not allowed for files, or for memory that grows. */
    options.cache = (cache_options){0};
    options.engine.path = path;
    options.engine.plan.context = context;
    options.engine.plan.threads = threads;
    shortage_forget();
    lagoon *handle = calloc(1, sizeof *handle);
    if (!path || context < 0 || threads < 0 || threads > POOL_MAX_THREADS)
        error_set(&err, "lagoon_open needs a path, a context of at least 0, and 0 to %d threads",
                  POOL_MAX_THREADS);
    else if (!handle)
        error_set(&err, "%s: not enough memory to open it", path);
    else if (chat_open(&handle->chat, &options, &err) && engine_load(handle->chat.engine, &err) &&
             no_shortage(&err))
        return handle;
    lagoon_close(handle);
    report(out, &err);
    return NULL;
}

void lagoon_close(lagoon *handle)
{
    if (handle)
        chat_close(&handle->chat);
    free(handle);
}

typedef struct {
    lagoon_listener *listener;
    void *user;
    atomic_bool cancelled; /* the listener has returned false; the scheduler looks between steps */
} listening;

static void tell(listening *l, lagoon_part part, span text)
{
    if (!atomic_load(&l->cancelled) && !l->listener(l->user, part, text.data, text.size))
        atomic_store(&l->cancelled, true);
}

static void relay(void *context, reply_part part, span text)
{
    static const lagoon_part PARTS[] = {[REPLY_REASONING] = LAGOON_REASONING,
                                        [REPLY_CONTENT] = LAGOON_CONTENT,
                                        [REPLY_CALL] = LAGOON_TOOL_CALL,
                                        [REPLY_ARGUMENTS] = LAGOON_TOOL_ARGUMENTS};
    tell(context, PARTS[part], text);
}

bool lagoon_chat(lagoon *handle, const char *request_json, lagoon_listener *listener, void *user,
                 lagoon_error *out)
{
    error err;
    json_object *body = NULL;
    request r = {0};
    reply_result result;
    listening l = {.listener = listener, .user = user};
    shortage_forget();
    bool ok = json_parse(span_skip_bom(span_of(request_json)), &body, &err) &&
              chat_prepare(&handle->chat, &r, body, &err) &&
              chat_reply(&handle->chat, &r, (reply_sink){relay, &l}, &l.cancelled, &result, &err);
    if (ok)
        tell(&l, LAGOON_FINISH, span_of(finish_reason_name(result.finish)));
    request_free(&r);
    json_object_put(body);
    return ok || report(out, &err);
}
