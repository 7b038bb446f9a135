/* slot_task.h - saving, restoring or erasing one slot, while the others go on generating.
 *
 * A slot's file can have gigabytes. So the caller's thread reads, writes and checks it, and the engine's only
 * lends the slot and copies a few pages at a time. */
#pragma once

#include "engine/scheduler.h"

typedef enum { SLOT_SAVE, SLOT_RESTORE, SLOT_ERASE } slot_action;

typedef struct {
    slot_action action;
    int slot;
    const char *path;
    tenant asker;

    /* Out. */
    enum {
        SLOT_FAILED,
        SLOT_REFUSED,
        SLOT_INTERRUPTED
    } fault; /* the server's, the request's, or neither's */
    int tokens;
    size_t bytes;
    double seconds;
} slot_task;

/* For the engine's thread, between steps. False to be called again later. */
typedef bool engine_call(void *argument);

/* A way to the engine's thread. `run` returns once the call has returned true; or with false, if the engine
 * has stopped or, where it `may_skip`, if nobody wants the result any more. */
typedef struct {
    bool (*run)(void *context, engine_call *call, void *argument, bool may_skip);
    void *context;
} engine_access;

/* It waits for the slot to be idle. Another tenant's tokens can be replaced, as by any request, but never
 * saved, erased or counted. */
bool slot_task_run(slot_task *task, scheduler *s, engine_access via, error *err);
