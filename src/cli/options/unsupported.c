/* unsupported.c - llama-server's options that are not implemented. One that cannot change a reply is accepted
 * with a notice. One that would, or that a user relies on for safety, stops the start. */
#include "cli/options/table.h"

#include <float.h>
#include <math.h>

/* clang-format off */
#define NOTHING .set = set_nothing
/* Refused unless its value is in this range, which turns it off. NEVER's range is empty. */
#define UNLESS(low, high) refuse, 0, {low, high}
#define NEVER UNLESS(1, 0)

const option IGNORED_OPTIONS[] = {
    /* Threads, memory and kernels, which the planner chooses. */
    {"-b, --batch-size, -tb, --threads-batch", "N", WITH_ENGINE, NOTHING},
    {"-C, --cpu-mask, -Cb, --cpu-mask-batch, -Cr, --cpu-range, -Crb, --cpu-range-batch", "CPUS", WITH_ENGINE, NOTHING},
    {"--cpu-strict, --cpu-strict-batch, --prio, --prio-batch, --poll, --poll-batch", "N", WITH_ENGINE, NOTHING},
    {"--numa, -lzm, --lazy-mode", "MODE", WITH_ENGINE, NOTHING},
    {"-fa, --flash-attn", "[on|off|auto]", WITH_ENGINE, NOTHING},
    {"-kvo, --kv-offload, -nkvo, --no-kv-offload, --op-offload, --no-op-offload", NULL, WITH_ENGINE, NOTHING},
    {"--repack, -nr, --no-repack, --no-host, --check-tensors", NULL, WITH_ENGINE, NOTHING},
    {"-dio, --direct-io, -ndio, --no-direct-io", NULL, CHAT, NOTHING},
    {"-ncffn, --n-cpu-ffn", "N", WITH_ENGINE, NOTHING},
    {"--warmup, --no-warmup", NULL, CHAT, NOTHING},

    /* Slots and the prompt cache. */
    {"-kvu, --kv-unified, -no-kvu, --no-kv-unified, -cb, --cont-batching, -nocb, --no-cont-batching", NULL, SERVE, NOTHING},
    {"--cache-idle-slots, --no-cache-idle-slots", NULL, SERVE, NOTHING},
    {"--kv-unified-per-slot, -sps, --slot-prompt-similarity", "X", SERVE, NOTHING},
    {"--swa-full, --no-context-shift", NULL, CHAT, NOTHING},
    {"-ctxcp, --ctx-checkpoints, --swa-checkpoints, --cache-reuse, --keep, -dt, --defrag-thold", "N", CHAT, NOTHING},
    {"-cms, --checkpoint-min-step, -cpent, --checkpoint-every-n-tokens", "N", CHAT, NOTHING},

    /* Drafting, which never changes the text. */
    {"-tbd, --threads-batch-draft, --spec-draft-threads-batch, --spec-draft-n-ubatch", "N", CHAT, NOTHING},
    {"-Cd, --cpu-mask-draft, --spec-draft-cpu-mask, -Crd, --cpu-range-draft, --spec-draft-cpu-range", "CPUS", CHAT, NOTHING},
    {"-Cbd, --cpu-mask-batch-draft, --spec-draft-cpu-mask-batch", "CPUS", CHAT, NOTHING},
    {"--cpu-strict-draft, --spec-draft-cpu-strict, --cpu-strict-batch-draft, --spec-draft-cpu-strict-batch", "N", CHAT, NOTHING},
    {"--prio-draft, --spec-draft-prio, --prio-batch-draft, --spec-draft-prio-batch", "N", CHAT, NOTHING},
    {"--poll-draft, --spec-draft-poll, --poll-batch-draft, --spec-draft-poll-batch", "N", CHAT, NOTHING},
    {"-otd, --override-tensor-draft, --spec-draft-override-tensor", "PATTERN=DEVICE", CHAT, NOTHING},
    {"-cmoed, --cpu-moe-draft, --spec-draft-cpu-moe, --spec-default", NULL, CHAT, NOTHING},
    {"-ncmoed, --n-cpu-moe-draft, --spec-draft-n-cpu-moe, --spec-draft-ncmoe", "N", CHAT, NOTHING},
    {"--draft-p-split, --spec-draft-p-split, --spec-draft-sampling", "X", CHAT, NOTHING},
    {"--spec-draft-backend-sampling, --no-spec-draft-backend-sampling", NULL, CHAT, NOTHING},
    {"--spec-ngram-mod-n-min, --spec-ngram-mod-n-max, --spec-ngram-mod-n-match", "N", CHAT, NOTHING},
    {"--spec-ngram-size-n, --spec-ngram-size-m, --spec-ngram-min-hits", "N", CHAT, NOTHING},
    {"--spec-ngram-simple-size-n, --spec-ngram-simple-size-m, --spec-ngram-simple-min-hits", "N", CHAT, NOTHING},
    {"--spec-ngram-map-k-size-n, --spec-ngram-map-k-size-m, --spec-ngram-map-k-min-hits", "N", CHAT, NOTHING},
    {"--spec-ngram-map-k4v-size-n, --spec-ngram-map-k4v-size-m, --spec-ngram-map-k4v-min-hits", "N", CHAT, NOTHING},
    {"-lcs, --lookup-cache-static, -lcd, --lookup-cache-dynamic", "PATH", CHAT, NOTHING},

    /* Settings of what is refused below, or is absent. */
    {"--xtc-threshold, --dynatemp-exp, --mirostat-lr, --mirostat-ent, --adaptive-decay", "X", CHAT, NOTHING},
    {"-bs, --backend-sampling, --lora-init-without-apply, --spm-infill", NULL, CHAT, NOTHING},
    {"--control-vector-layer-range", "FIRST LAST", CHAT, NOTHING},
    {"--pooling, --embd-normalize", "X", SERVE, NOTHING},
    {"--mmproj-auto, --no-mmproj, --no-mmproj-auto, --mmproj-offload, --no-mmproj-offload", NULL, CHAT, NOTHING},
    {"-mmdev, --mmproj-device, --image-min-tokens, --image-max-tokens, --mtmd-batch-max-tokens", "X", CHAT, NOTHING},
    {"--video-fps, --video-timestamp-interval, --video-ffmpeg-dir, --media-path", "X", CHAT, NOTHING},
    {"--jinja, --no-jinja, --no-skip-chat-parsing", NULL, CHAT, NOTHING},
    {"--reasoning-format", "FORMAT", RUN, NOTHING},

    /* The router, which llama-server too starts only when no model is named. */
    {"--models-dir, --models-preset, --models-max, --models-memory-margin", "X", SERVE, NOTHING},
    {"--models-autoload, --no-models-autoload", NULL, SERVE, NOTHING},

    /* HTTP, and llama-server's own web page with its tools. */
    {"--threads-http, --tags, --path, --cors-methods, --cors-headers", "X", SERVE, NOTHING},
    {"--props, --reuse-port, --cors-credentials, --no-cors-credentials, --connect", NULL, SERVE, NOTHING},
    {"--ui-config, --webui-config, --ui-config-file, --webui-config-file, --connect-code", "X", SERVE, NOTHING},
    {"--tools, --tools-runtime, --mcp-servers-config, --mcp-servers-json", "X", SERVE, NOTHING},
    {"--ui-mcp-proxy, --webui-mcp-proxy, --no-ui-mcp-proxy, --no-webui-mcp-proxy", NULL, SERVE, NOTHING},
    {"-ag, --agent, -no-ag, --no-agent", NULL, SERVE, NOTHING},

    /* The log's form. */
    {"--log-timestamps, --no-log-timestamps, --log-prefix, --no-log-prefix, --log-jsonl, --no-log-jsonl", NULL, CHAT, NOTHING},
    {"--log-colors", "[on|off|auto]", CHAT, NOTHING},
    {"--perf, --no-perf", NULL, CHAT, NOTHING},
    {0},
};

const option REFUSED_OPTIONS[] = {
    {"--mirostat, --xtc-probability, --dynatemp-range", "X", CHAT, UNLESS(0, 0), OUR_SAMPLERS},
    {"--typical, --typical-p", "X", CHAT, UNLESS(1, 1), OUR_SAMPLERS},
    {"--top-nsigma, --top-n-sigma", "X", CHAT, UNLESS(-INFINITY, 0), OUR_SAMPLERS},
    {"--adaptive-target", "X", CHAT, UNLESS(-INFINITY, -DBL_MIN), OUR_SAMPLERS},
    {"--grammar, --grammar-file", "TEXT", CHAT, NEVER, "use --json-schema, or give requests a response_format"},
    {"-r, --reverse-prompt", "TEXT", CHAT, NEVER, "give requests a stop"},
    {"-sp, --special", NULL, CHAT, NEVER, "/completion with return_tokens shows every token"},
    {"--skip-chat-parsing", NULL, CHAT, NEVER, "for unparsed text, send the prompt from /apply-template to /completion"},
    {"--context-shift", NULL, CHAT, NEVER, "tokens are never dropped: agents compact on the overflow error, or raise -c"},
    {"--spec-synth-len, --spec-synth-rates", "X", CHAT, NEVER, "a draft is accepted only where it is right"},

    {"--yarn-attn-factor", "X", WITH_ENGINE, UNLESS(-1, -1), "the attention scale follows from --rope-scale"},
    {"--yarn-ext-factor, --yarn-beta-slow, --yarn-beta-fast", "X", WITH_ENGINE, UNLESS(-1, -1), "the file's value is used"},
    {"--rope-freq-base", "X", WITH_ENGINE, UNLESS(0, 0), "the file's bases are used; --rope-scale extends the context"},
    {"--override-kv", "KEY=TYPE:VALUE", WITH_ENGINE, NEVER, "-c, --rope-scale and --yarn-orig-ctx set the context and its scaling"},
    {"--lora, --lora-scaled", "FILE", CHAT, NEVER, "merge the adapter into the model first"},
    {"--control-vector, --control-vector-scaled", "FILE", CHAT, NEVER, "the model runs as its file has it"},

    {"-mm, --mmproj, -mmu, --mmproj-url", "PATH", CHAT, NEVER, "Laguna reads only text"},
    {"--embedding, --embeddings, --rerank, --reranking", NULL, SERVE, NEVER, "Lagoon only generates text"},
    {"-mu, --model-url, -dr, --docker-repo", "SOURCE", CHAT, NEVER, "use -hf, or download the file and name it with -m"},
    {"--embd-gemma-default, --fim-qwen-1.5b-default, --fim-qwen-3b-default, --fim-qwen-7b-default, --fim-qwen-7b-spec, "
     "--fim-qwen-14b-spec, --fim-qwen-30b-default, --gpt-oss-20b-default, --gpt-oss-120b-default, "
     "--vision-gemma-4b-default, --vision-gemma-12b-default", NULL, SERVE, NEVER, "Lagoon runs only Laguna; try -hf xs"},
    {"--ssl-key-file, --ssl-cert-file", "PATH", SERVE, NEVER, "there is no TLS; put a proxy in front"},
    {"-cl, --cache-list", NULL, CHAT, NEVER, "downloads are in Hugging Face's cache, which `hf cache ls` lists"},
    {"--completion-bash", NULL, CHAT, NEVER, "--help lists the options"},
    {0},
};
/* clang-format on */
