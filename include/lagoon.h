/* lagoon.h - chat with a Laguna model from C.
 *
 * A handle holds one model and the conversation that it last evaluated. Use it from one thread at a time.
 * The library never exits, and prints only warnings, to standard error. */
#ifndef LAGOON_H
#define LAGOON_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define LAGOON_API __attribute__((visibility("default")))

typedef struct lagoon lagoon;

/* A failure's cause, as one line. A function that takes a pointer to one also accepts NULL. */
typedef struct {
    char message[1024];
} lagoon_error;

/* Such as "0.2.0". The string is static. */
LAGOON_API const char *lagoon_version(void);

/* Loads a GGUF file. A `context` (in tokens) or `threads` of 0 is chosen to suit the machine. NULL on
 * failure. */
LAGOON_API lagoon *lagoon_open(const char *path, int context, int threads, lagoon_error *error);
LAGOON_API void lagoon_close(lagoon *handle); /* accepts NULL */

/* Later releases may add kinds; ignore those that you do not know. */
typedef enum {
    LAGOON_REASONING,
    LAGOON_CONTENT,
    LAGOON_TOOL_CALL,      /* a call begins; the text is the tool's name */
    LAGOON_TOOL_ARGUMENTS, /* these pieces join into the call's JSON object */
    LAGOON_FINISH,         /* last; the text is "stop", "tool_calls" or "length" */
} lagoon_part;

/* `text` is valid UTF-8, is not NUL-terminated, and lives only during the call. Return false to end the
 * reply: there are then no more calls. */
typedef bool lagoon_listener(void *user, lagoon_part part, const char *text, size_t size);

/* Answers the JSON body of a Chat Completions request, and returns when the reply has ended. The listener is
 * called on this thread, with `user`, and must not use the handle. Returns false on failure, which can come
 * after some parts. A reply that the listener ends is not a failure. */
LAGOON_API bool lagoon_chat(lagoon *handle, const char *request_json, lagoon_listener *listener, void *user,
                            lagoon_error *error);

#ifdef __cplusplus
}
#endif

#endif
