/* handoff.c - handing a layer to the worker, for the experts that the card does not hold.
 *
 * With few rows, the card publishes a layer's rows and choices in mapped memory, and goes on with the experts
 * that it has. The worker polls for that, computes the rest, and answers through a second flag. In a graph
 * the card itself waits for that flag, so a token is still one launch and one wait. The engine's thread only
 * watches both sides, and releases the one if the other stops.
 *
 * In a long step, streaming.c decides on the CPU's share, and the worker gets one job for each part of it. */
#include "device/cuda/state.h"

#include <sched.h>
#include <time.h>

/* An answer that ends every wait of the card. It is later than any layer, also to the driver, which compares
 * by the sign of a 32-bit difference. */
#define RELEASED (1u << 30)
/* How long `watch` sleeps on the worker before it looks at the card again. */
#define WATCH_SECONDS 1e-3

static_assert(RELEASED > SHAPE_MAX_LAYERS && RELEASED <= INT32_MAX, "it is later than any layer");

bool step_hands_off(const cuda_stage *g)
{
    for (int layer = g->share->first_layer; layer < g->share->end_layer; layer++)
        if (hands_off(g, layer))
            return true;
    return false;
}

/* Adds the results of the choices in the stage buffers to PINNED_SUMS. */
static void run_open_choices(cuda_stage *g, int layer)
{
    host_run_experts(g->host, layer, g->pinned[PINNED_NORMED], g->form.rows, g->pinned[PINNED_SUMS]);
}

/* The worker's job for a whole step of few rows. One set of pinned buffers serves all layers, since the card
 * publishes a layer only after it has added the sums of the one before. */
static void answer_each_layer(void *context)
{
    cuda_stage *g = context;
    handoff_flags *flags = g->pinned[PINNED_FLAGS];
    for (int layer = g->share->first_layer; layer < g->share->end_layer; layer++) {
        if (!hands_off(g, layer))
            continue;
        while (atomic_load(&flags->published) <= (unsigned)layer && !atomic_load(&g->abandoned))
            sched_yield();
        if (atomic_load(&g->abandoned))
            return;
        const expert_choice *chosen = g->pinned[PINNED_CHOICES];
        expert_cache_use(&g->experts, layer, chosen, g->form.rows);
        expert_cache_list_misses(&g->experts, layer, chosen, g->form.rows, host_buffers(g->host).choices);
        memset(g->pinned[PINNED_SUMS], 0, residual_bytes(g));
        run_open_choices(g, layer);
        if (!atomic_load(&g->abandoned))
            atomic_store(&flags->answered, (unsigned)layer + 1);
    }
}

/* Fails the link, and lays the silence to the side that owes the next move. */
static void give_up(cuda_stage *g, double waited)
{
    handoff_flags *flags = g->pinned[PINNED_FLAGS];
    g->worker_is_stuck = !is_few(g) || atomic_load(&flags->published) > atomic_load(&flags->answered);
    g->link.is_hung = !g->worker_is_stuck;
    link_fail(&g->link, "%s has not answered for %.0f seconds. Restart Lagoon",
              g->worker_is_stuck ? "the CPU thread that runs the experts in RAM" : "the card", waited);
}

/* Waits until the `answered` flag reaches `until`, or if that is 0 until the worker's job has ended. The time
 * limit starts again with each answer. If the link fails instead, both sides are told to stop waiting. */
static void watch(cuda_stage *g, unsigned until)
{
    handoff_flags *flags = g->pinned[PINNED_FLAGS];
    double patience = gpu_patience_seconds(g->form.rows);
    vigil silence = {0};
    for (unsigned seen = 0; !g->link.failed; sched_yield()) {
        link_is_idle(&g->link); /* sends off the orders so far, and notices a fault */
        unsigned answered = atomic_load(&flags->answered);
        bool is_done = until ? answered >= until : host_worker_wait(g->worker, WATCH_SECONDS);
        if (is_done)
            return;
        if (answered != seen)
            silence = (vigil){0};
        seen = answered;
        if (vigil_seconds(&silence) > patience)
            give_up(g, patience);
    }
    atomic_store(&g->abandoned, true);
    if (!g->worker_is_stuck)
        g->worker_is_stuck = !host_worker_wait(g->worker, patience);
    atomic_store(&flags->answered, RELEASED);
}

void handoff_begin_step(cuda_stage *g)
{
    handoff_flags *flags = g->pinned[PINNED_FLAGS];
    atomic_store(&flags->published, 0);
    atomic_store(&flags->answered, 0);
    if (is_few(g) && step_hands_off(g))
        host_worker_begin(g->worker, answer_each_layer, g);
}

static void order_wait(card_link *link, handoff_flags *flags, unsigned value)
{
    ORDER(link, StreamWaitValue32, link->stream, (CUdeviceptr)(uintptr_t)&flags->answered, value,
          CU_STREAM_WAIT_VALUE_GEQ);
}

/* Outside a graph, this thread waits and not the card. Otherwise launches could queue up behind the waiting
 * stream until the driver blocked this thread, and then nothing would be left to watch the worker. */
void handoff_await(cuda_stage *g, int layer)
{
    assert(is_few(g) && hands_off(g, layer));
    if (g->is_capturing)
        order_wait(&g->link, g->pinned[PINNED_FLAGS], (unsigned)layer + 1);
    else
        watch(g, (unsigned)layer + 1);
}

void handoff_end_step(cuda_stage *g)
{
    if (g->worker && is_few(g))
        watch(g, 0);
}

static void clear_sum(void *context, int row, int thread)
{
    (void)thread;
    const cuda_stage *g = context;
    size_t hidden = (size_t)g->shape->hidden;
    memset((float *)g->pinned[PINNED_SUMS] + (size_t)row * hidden, 0, hidden * sizeof(float));
}

/* The worker's job in a long step. */
static void run_share(void *context)
{
    cuda_stage *g = context;
    if (g->share_is_first)
        pool_run(g->setting.pool, clear_sum, g, g->form.rows);
    run_open_choices(g, g->worker_layer);
}

void handoff_begin_share(cuda_stage *g, int layer, bool is_first)
{
    assert(!is_few(g) && hands_off(g, layer));
    g->worker_layer = layer;
    g->share_is_first = is_first;
    if (!g->link.failed)
        host_worker_begin(g->worker, run_share, g);
}

void handoff_end_share(cuda_stage *g)
{
    watch(g, 0);
}

typedef struct {
    card_link link;
    handoff_flags *flags;
} trial;

static void order_trial(void *context)
{
    trial *t = context;
    order_wait(&t->link, t->flags, 1);
}

/* Not every driver has such waits. To pass, a graph of one wait must still be running after a millisecond,
 * and must end once the flag is raised. The trial has its own link, so that a refusal fails nothing else. */
bool probe_waits_in_graphs(card *c)
{
    trial t;
    link_open(&t.link, c);
    t.flags = link_allocate_pinned(&t.link, sizeof *t.flags);
    CUgraphExec graph = t.flags ? link_capture(&t.link, order_trial, &t) : NULL;
    bool works = false;
    if (graph) {
        atomic_store(&t.flags->answered, 0);
        ORDER(&t.link, GraphLaunch, graph, t.link.stream);
        link_is_idle(&t.link);
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        bool stops = !link_is_idle(&t.link);
        atomic_store(&t.flags->answered, 1);
        works = link_wait(&t.link) && stops;
        driver.GraphExecDestroy(graph);
    }
    link_close(&t.link);
    return works;
}
