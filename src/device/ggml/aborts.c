/* aborts.c - an abort jumps back to the call of catch_abort on its own thread. A failed assert of ours inside
 * such a call is caught in the same way.
 *
 * RPC talks to each worker on a thread of ggml's own, and aborts there. Our threads would then wait for it
 * for ever. So it stays behind as a watchdog, and signals them to jump once they are seen to be waiting. */
#include "device/ggml/aborts.h"

#include "base/log.h"
#include "device/ggml/library.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <time.h>

/* A thread that takes no CPU time for this long is waiting, and so is not inside malloc or the like. */
static const struct timespec WATCH_PERIOD = {0, 250000000};
/* Ignored by default, and of no other use to us. */
#define RELEASE_SIGNAL SIGURG

/* A thread that is inside catch_abort. */
typedef struct caller {
    pthread_t thread;
    struct timespec cpu_time; /* when the watchdog last looked */
    LIST_ENTRY(caller) others;
} caller;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for the next two */
static LIST_HEAD(, caller) callers;
static error watchdog_words; /* why ggml's own thread aborted; else empty */

static _Thread_local sigjmp_buf *volatile escape; /* NULL outside catch_abort */
static _Thread_local error last_words;            /* ggml's message, if it gave one on this thread */
static struct sigaction earlier_handler;

static void on_log(enum ggml_log_level level, const char *text, void *unused)
{
    (void)unused;
    if ((level == GGML_LOG_LEVEL_ERROR || level == GGML_LOG_LEVEL_WARN) && text[0] != '\n')
        log_warning("ggml: %.*s", (int)strcspn(text, "\n"), text);
}

/* Vulkan's errors are C++ exceptions, which nothing catches, so they arrive only as SIGABRT. */
static void on_signal(int number)
{
    if (escape) {
        /* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): the thread has aborted, or is waiting */
        siglongjmp(*escape, 1);
    }
    if (number == SIGABRT) {
        sigaction(number, &earlier_handler, NULL);
        raise(number);
    }
}

/* The jump does not restore the signal mask, so the handler must not block its own signal. */
static const struct sigaction JUMP = {.sa_handler = on_signal, .sa_flags = SA_NODEFER | SA_RESTART};

static void release_if_waiting(caller *c)
{
    clockid_t clock;
    struct timespec used;
    if (pthread_getcpuclockid(c->thread, &clock) != 0 || clock_gettime(clock, &used) != 0)
        return;
    if (used.tv_sec == c->cpu_time.tv_sec && used.tv_nsec == c->cpu_time.tv_nsec)
        pthread_kill(c->thread, RELEASE_SIGNAL);
    c->cpu_time = used;
}

/* To return would end the process. */
static _Noreturn void watch_callers(void)
{
    sigaction(RELEASE_SIGNAL, &JUMP, NULL);
    for (;;) {
        pthread_mutex_lock(&lock);
        watchdog_words = last_words;
        for (caller *c = LIST_FIRST(&callers); c; c = LIST_NEXT(c, others))
            release_if_waiting(c);
        pthread_mutex_unlock(&lock);
        nanosleep(&WATCH_PERIOD, NULL);
    }
}

static void on_ggml_abort(const char *message)
{
    const char *after_place = strstr(message, ": "); /* it starts with a file and line of ggml's source */
    error_set(&last_words, "%s", after_place ? after_place + 2 : message);
    if (escape)
        siglongjmp(*escape, 1);
    log_warning("ggml: %s", message);
    watch_callers();
}

static void install(void)
{
    setenv("GGML_NO_BACKTRACE", "1", 0); /* or it would start a debugger first */
    ggml.log_set(on_log, NULL);
    ggml.set_abort_callback(on_ggml_abort);
    sigaction(SIGABRT, &JUMP, &earlier_handler);
}

/* Sets *jumped if `work` did not return. */
static bool attempt(ggml_work *work, void *context, bool *jumped, error *err)
{
    sigjmp_buf here;
    if (sigsetjmp(here, 0)) {
        escape = NULL;
        *jumped = true;
        return false;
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
    caller self = {pthread_self()};
    bool jumped = false;
    last_words.message[0] = 0;

    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&callers, &self, others);
    pthread_mutex_unlock(&lock);
    bool ok = attempt(work, context, &jumped, err);
    pthread_mutex_lock(&lock);
    LIST_REMOVE(&self, others);
    if (jumped && !last_words.message[0])
        last_words = watchdog_words;
    pthread_mutex_unlock(&lock);

    if (jumped) {
        *aborted = true;
        error_set(err, "the device failed: %s",
                  last_words.message[0] ? last_words.message : "its driver gave up");
    }
    return ok || fail(err, "%s: %s", name, err->message);
}
