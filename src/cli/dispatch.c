#include "cli/dispatch.h"

#include <assert.h>

bool dispatch_command(command_flag command, options *o, int *failure_status, error *err)
{
    const engine_options *chosen = &o->chat.engine;
    if ((command & (SERVE | PLAN)) && !chosen->path) /* they suggest a model, and then fail */
        *failure_status = EXIT_USAGE;
    switch (command) {
    case SERVE: return serve_main(&o->chat, &o->server, err);
    case LAUNCH:
        o->launch.agent = o->operands[0];
        o->launch.remote = o->remote;
        return launch_main(&o->launch, err);
    case RUN: o->run.chat = o->chat; return run_main(&o->run, err);
    case PLAN:
        o->plan.engine = *chosen;
        o->plan.json = o->json;
        return plan_main(&o->plan, err);
    case PULL: o->hub.model = o->operands[0]; return pull_main(&o->hub, err);
    case INSPECT: return inspect_main(&(inspect_options){chosen->path, o->hash, o->json}, err);
    case QUANTIZE:
        o->quantize.in = chosen->path;
        o->quantize.out = o->operands[0];
        o->quantize.threads = chosen->plan.threads;
        o->quantize.json = o->json;
        return quantize_main(&o->quantize, err);
    case PERPLEXITY:
        o->perplexity.engine = *chosen;
        o->perplexity.json = o->json;
        return perplexity_main(&o->perplexity, err);
    case CACHE:
        return cache_main(&(cache_command_options){o->chat.cache.folder, o->operands[0], o->json}, err);
    case BENCH:
        o->bench.chat = o->chat;
        o->bench.remote = o->remote;
        o->bench.record = o->record;
        o->bench.json = o->json;
        o->bench.plain_table = o->plain_table;
        return bench_main(&o->bench, err);
    case EVAL:
        o->eval.remote = o->remote;
        o->eval.record = o->record;
        o->eval.json = o->json;
        return eval_main(&o->eval, err);
    case COMPARE: return compare_main(o->operands[0], o->operands[1], failure_status, err);
    case CHECK_GPU: return check_gpu_main(&chosen->gpus, err);
    default:
        assert(command == LOGITS);
        o->logits.engine = *chosen;
        return logits_main(&o->logits, err);
    }
}
