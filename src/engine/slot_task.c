/* slot_task.c - the exchange between the two threads.
 *
 * The request's thread asks the engine's to run `borrow`, then `copy` for each batch of pages, and last
 * `give_back`. It waits for each call, so the two never use the loan at the same time and need no lock. */
#include "engine/slot_task.h"

#include "base/clock.h"
#include "base/output.h"
#include "cache/slot_file.h"
#include "engine/slots.h"
#include "engine/state.h"

#include <assert.h>

typedef struct {
    slot_task *task;
    slots *slots;
    engine_access via;
    error *err;
    const page_transfer *move; /* what `copy` is to copy */
    bool ok;                   /* whether the last call succeeded */
    bool is_lent;              /* whether this task has the slot */
} loan;

/* The engine's thread. */

/* Gives the slot the file's length, with pages that are still to be filled. */
static bool make_ready_for_restoring(loan *l)
{
    const slot_task *task = l->task;
    if (!slots_make_room(l->slots, task->tokens - slot_length(l->slots, task->slot), task->slot))
        return fail(l->err, "the requests under way leave no room for %d tokens", task->tokens);
    slots_hand_over(l->slots, task->slot, task->asker);
    l->slots->device->resume(l->slots->device, task->slot, 0, task->tokens);
    return true;
}

/* Declines while the slot is busy. An erase is done here at once, and needs no loan. */
static bool borrow(void *argument)
{
    loan *l = argument;
    slot_task *task = l->task;
    slot *wanted = &l->slots->all[task->slot];
    if (!slot_is_idle(wanted))
        return false;
    int held = slot_length(l->slots, task->slot);
    bool is_own = held == 0 || same_tenant(wanted->tenant, task->asker);
    if (task->action != SLOT_RESTORE)
        task->tokens = is_own ? held : 0;
    switch (task->action) {
    case SLOT_SAVE: /* to save another's slot as empty would replace an earlier file with nothing */
        l->ok = is_own || fail(l->err, "slot %d holds nothing of this key's to save", task->slot);
        break;
    case SLOT_RESTORE: l->ok = make_ready_for_restoring(l); break;
    case SLOT_ERASE:
        if (is_own)
            slots_rewind(l->slots, task->slot, 0);
        l->ok = true;
        break;
    }
    l->is_lent = wanted->is_lent = l->ok && task->action != SLOT_ERASE;
    return true;
}

static bool copy(void *argument)
{
    loan *l = argument;
    assert(l->slots->all[l->move->sequence].is_lent);
    l->ok = l->slots->device->copy(l->slots->device, l->move) || fail(l->err, "the device is lost");
    if (!l->ok)
        l->task->fault = SLOT_FAILED;
    return true;
}

static bool give_back(void *argument)
{
    const loan *l = argument;
    assert(l->slots->all[l->task->slot].is_lent);
    if (l->task->action == SLOT_RESTORE && !l->ok)
        slots_rewind(l->slots, l->task->slot, 0);
    l->slots->all[l->task->slot].is_lent = false;
    return true;
}

/* The request's thread. */

static bool ask_engine(loan *l, engine_call *call)
{
    if (l->via.run(l->via.context, call, l, true))
        return l->ok;
    l->task->fault = SLOT_INTERRUPTED;
    return fail(l->err, "the request was cancelled, or the server is stopping");
}

static bool copy_pages(void *context, const page_transfer *move)
{
    loan *l = context;
    l->move = move;
    return ask_engine(l, copy);
}

bool slot_task_run(slot_task *task, scheduler *s, engine_access via, error *err)
{
    loan l = {task, scheduler_slots(s), via, err};
    assert(task->slot >= 0 && task->slot < l.slots->count);
    slot_file file = {l.slots->device,
                      task->slot,
                      l.slots->all[task->slot].tokens,
                      &scheduler_cache(s)->identity,
                      task->path,
                      scheduler_engine(s)->model.shape.vocabulary,
                      copy_pages,
                      &l};
    double started = clock_seconds();
    task->fault = SLOT_REFUSED;
    /* The file is checked before the slot is borrowed, so that a bad one does not cost the slot its
     * tokens. */
    bool ok = (task->action != SLOT_RESTORE || slot_file_check(&file, &task->tokens, err)) &&
              (task->action != SLOT_SAVE || output_may_replace(task->path, err)) && ask_engine(&l, borrow);
    if (l.is_lent) {
        if (task->action == SLOT_SAVE) {
            task->fault = SLOT_FAILED;
            ok = slot_file_save(&file, task->tokens, &task->bytes, err);
        } else {
            ok = slot_file_restore(&file, task->tokens, &task->bytes, err);
        }
        l.ok = ok;
        via.run(via.context, give_back, &l, false);
    }
    task->seconds = clock_seconds() - started;
    return ok;
}
