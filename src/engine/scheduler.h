/* scheduler.h - many generations on one engine, a step at a time.
 *
 * They get slots in order of arrival, as the context has room. All that are generating share each step, with
 * a piece of any prompt that is being read. If replies outgrow the context, the newest gives up its slot and
 * is resumed later through the prompt cache, so the oldest always finishes.
 *
 * It owns the slots, the speculator and a step's logits. Only the engine's thread uses it, except where a
 * function says otherwise. */
#pragma once

#include "cache/cache.h"
#include "engine/engine.h"
#include "engine/generation.h"
#include "engine/speculation/speculator.h"

typedef struct scheduler scheduler;

/* Borrows the engine and the cache. */
scheduler *scheduler_open(engine *e, cache *c, const speculation_options *speculation, error *err);

/* Every generation must have ended. Accepts NULL. */
void scheduler_close(scheduler *s);

void scheduler_cancel_all(scheduler *s);

/* Empties every slot; what the prompt cache has of them stays. There must be no generation and no lent
 * slot. */
void scheduler_empty_slots(scheduler *s);

/* Queues the generation, and borrows it until its `ended` is called. Without memory, that happens at once. */
void scheduler_add(scheduler *s, generation *g);

/* Ends what is cancelled, and gives out slots. A step starts with this too. */
void scheduler_admit(scheduler *s);

/* Fails if the file of the model or of its draft model has changed. Each step ends with this, and the device
 * then counts as lost. Any thread may call it. */
bool scheduler_check_files(const scheduler *s, error *err);

/* Runs one step, and picks the tokens that it gives. False if there was nothing to do. */
bool scheduler_step(scheduler *s);

typedef struct {
    bool busy;
    int length;   /* tokens that it holds */
    int64_t task; /* the serial number of its latest generation: llama-server's id_task */
    /* From here to `cached`, these are its generation's, or zero if it has none. */
    int generated, max_tokens;
    sampling sampling; /* without its biases and breakers */
    int prompt_length, cached;
    tenant tenant; /* no other tenant may be shown more than `busy` */
} slot_status;

typedef struct {
    int running, waiting; /* generations with a slot, and without */
    int longest;          /* the most tokens that a generation has ended with, its prompt included */
    int64_t steps;
    int64_t busy_slots; /* the generations in each step, summed over all steps */
    /* Except for `preemptions`, these are sums of the results of generations that have ended. */
    int64_t prompt_tokens, cached_tokens, generated_tokens, preemptions;
    int64_t drafted, accepted, drafts;
    double prompt_seconds, generation_seconds;
    slot_status slots[MAX_SEQUENCES];
} scheduler_status;

void scheduler_report(const scheduler *s, scheduler_status *out);

/* Whether a slot is lent to a slot_task. Generations can then be left waiting although a step finds nothing
 * to do. */
bool scheduler_has_lent_slot(const scheduler *s);

/* For slot_task.c, which calls these on a request's thread. The pointers never change. */
struct slots *scheduler_slots(scheduler *s);
const cache *scheduler_cache(const scheduler *s);
const engine *scheduler_engine(const scheduler *s);
