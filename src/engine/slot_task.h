/* slot_task.h - saving, restoring or erasing one slot, while the others go on generating.
 *
 * A slot's file can have gigabytes. So a request's thread calls this, and reads, writes and checks the file.
 * The engine's thread only lends the slot and copies a few pages at a time. It borrows everything. */
#pragma once

#include "engine/scheduler.h"

typedef enum { SLOT_SAVE, SLOT_RESTORE, SLOT_ERASE } slot_action;

typedef struct {
    slot_action action;
    int slot;
    const char *path;
    tenant asker;

    /* The rest is filled in by slot_task_run. `fault` says whose fault a failure is. */
    enum {
        SLOT_FAILED,      /* the server's */
        SLOT_REFUSED,     /* the request's */
        SLOT_INTERRUPTED, /* neither's */
    } fault;
    int tokens;   /* saved, restored or erased */
    size_t bytes; /* of the file */
    double seconds;
} slot_task;

/* A function to run on the engine's thread, between steps. It returns false to be called again later. */
typedef bool engine_call(void *argument);

/* A way to the engine's thread. `run` returns once the call has returned true; or with false, if the engine
 * has stopped or, where it `may_skip`, if nobody wants the result any more. */
typedef struct {
    bool (*run)(void *context, engine_call *call, void *argument, bool may_skip);
    void *context;
} engine_access;

/* Waits for the slot to be idle, and does the task. Another tenant's tokens can be replaced, as by any
 * request, but never saved, erased or counted. */
bool slot_task_run(slot_task *task, scheduler *s, engine_access via, error *err);
