/* aborts.h - surviving ggml's aborts.
 *
 * ggml aborts the process when a GPU is lost or an RPC worker hangs up. Every call into it is made through
 * catch_abort, which turns that into an error, so that clients are told before the program ends.
 *
 * The first call takes over ggml's log, its abort callback and SIGABRT for the rest of the process. */
#pragma once

#include "base/error.h"

typedef bool ggml_work(void *context, error *err);

/* Calls `work`, and puts `name` before any message. After an abort, *aborted is set. ggml may then hold
 * locks, so that device must not be touched again, not even to free it. Any thread may call this, but not
 * from inside `work`. */
bool catch_abort(const char *name, ggml_work *work, void *context, bool *aborted, error *err);
