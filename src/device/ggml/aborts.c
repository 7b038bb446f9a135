/* aborts.c - an abort jumps back to the call of catch_abort on its own thread. Elsewhere it still ends the
 * process. A failed assert of ours inside such a call is caught in the same way. */
#include "device/ggml/aborts.h"

#include "base/log.h"
#include "device/ggml/library.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local sigjmp_buf *escape; /* NULL outside catch_abort */
static _Thread_local error last_words;   /* ggml's message, if it gave one */
static struct sigaction earlier_handler;

static void on_log(enum ggml_log_level level, const char *text, void *unused)
{
    (void)unused;
    if ((level == GGML_LOG_LEVEL_ERROR || level == GGML_LOG_LEVEL_WARN) && text[0] != '\n')
        log_warning("ggml: %.*s", (int)strcspn(text, "\n"), text);
}

static void on_ggml_abort(const char *message)
{
    const char *after_place = strstr(message, ": "); /* it starts with a file and line of ggml's source */
    error_set(&last_words, "%s", after_place ? after_place + 2 : message);
    if (escape)
        siglongjmp(*escape, 1);
    log_warning("ggml: %s", message);
}

/* Vulkan's errors are C++ exceptions, which nothing catches, so they arrive only as this signal. */
static void on_abort_signal(int number)
{
    if (escape) {
        /* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): POSIX allows it after abort */
        siglongjmp(*escape, 1);
    }
    sigaction(number, &earlier_handler, NULL);
    raise(number);
}

static void install(void)
{
    setenv("GGML_NO_BACKTRACE", "1", 0); /* or it would start a debugger first */
    ggml.log_set(on_log, NULL);
    ggml.set_abort_callback(on_ggml_abort);
    /* The jump does not restore the signal mask, so the handler must not block its own signal. */
    sigaction(SIGABRT, &(struct sigaction){.sa_handler = on_abort_signal, .sa_flags = SA_NODEFER},
              &earlier_handler);
}

static bool attempt(ggml_work *work, void *context, bool *aborted, error *err)
{
    sigjmp_buf here;
    last_words.message[0] = 0;
    if (sigsetjmp(here, 0)) {
        escape = NULL;
        *aborted = true;
        return fail(err, "the device failed: %s",
                    last_words.message[0] ? last_words.message : "its driver gave up");
    }
    escape = &here;
    bool ok = work(context, err);
    escape = NULL;
    return ok;
}

bool catch_abort(const char *name, ggml_work *work, void *context, bool *aborted, error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install);
    return attempt(work, context, aborted, err) || fail(err, "%s: %s", name, err->message);
}
