/* draft.c - the options of speculation. */
#include "base/log.h"
#include "base/numbers.h"
#include "cli/demo.h"
#include "cli/options/table.h"

#include <limits.h>

static bool set_demo_draft(const option *self, options *o, const char *value, error *err)
{
    (void)value;
    static file_path found; /* the options borrow it for good */
    return demo_find(&found, "demo-dflash.gguf", err) && set_string(self, o, found.text, err);
}

static bool set_kinds(const option *self, options *o, const char *value, error *err)
{
    (void)self;
    o->draft.by_model = o->chat.speculation.by_lookup = false;
    for (span list = span_of(value); list.size;) {
        span kind = span_take_until(&list, ',');
        if (span_is(kind, "draft-dflash") || span_is(kind, "dflash") || span_is(kind, "draft"))
            o->draft.by_model = true;
        else if (span_starts_with(kind, span_of("ngram")))
            o->chat.speculation.by_lookup = true;
        else if (word_index("draft-simple|draft-eagle3|draft-mtp|draft-dspark", "|", kind) >= 0)
            log_info("%.*s: %.*s has no effect here", SPAN_ARGS(o->spelling), SPAN_ARGS(kind));
        else if (!span_is(kind, "none"))
            return fail(err, "'%.*s' is not supported; choose from draft-dflash, ngram-simple and none",
                        SPAN_ARGS(kind));
    }
    return true;
}

static bool set_length(const option *self, options *o, const char *value, error *err)
{
    int *length = option_field(self, o);
    if (!set_integer(self, o, value, err))
        return false;
    if (*length > MAX_DRAFT)
        log_info("%.*s: a draft has at most %d tokens", SPAN_ARGS(o->spelling), MAX_DRAFT);
    *length = min_int(*length, MAX_DRAFT);
    return true;
}

static bool set_draft_kv(const option *self, options *o, const char *value, error *err)
{
    if (strcmp(value, "f16") == 0)
        return set_nothing(self, o, value, err);

    log_info("%.*s: the draft's KV stays in f16; it is only some 16 MiB, and q4_0 is reported to cut "
             "acceptance below 1%%",
             SPAN_ARGS(o->spelling));
    return true;
}

#define DRAFT(member) AT(chat.engine.draft.member)
#define SPECULATION(member) AT(chat.speculation.member)
#define DRAFTING (CHAT | LOGITS | BENCH)

/* clang-format off */
const option DRAFT_OPTIONS[] = {
    {"-md, --model-draft, --spec-draft-model", "FILE", DRAFTING, set_string, DRAFT(path), .help = "a DFlash draft model"},
    {"-hfd, -hfrd, --hf-repo-draft, --spec-draft-hf", "OWNER/NAME[:QUANT]", DRAFTING, set_string, AT(draft.repository),
     .help = "or one from Hugging Face"},
    {"--demo-draft", NULL, DRAFTING, set_demo_draft, DRAFT(path), .help = "the bundled one, for --demo"},
    {"--spec-type", "KIND,...", CHAT, set_kinds, .help = "draft-dflash, ngram-simple or none [the first two]"},
    {"--spec-draft-n-max, --draft, --draft-n, --draft-max", "N", CHAT, set_length, SPECULATION(most), {0, INT_MAX},
     "the longest draft [15]"},
    {"--spec-draft-n-min, --draft-min, --draft-n-min", "N", CHAT, set_length, SPECULATION(least), {0, INT_MAX},
     "the shortest, even if it does not pay [0]"},
    {"--spec-draft-p-min, --draft-p-min", "X", CHAT, set_real, SPECULATION(least_confidence), {0, 1},
     "a draft ends where its model is less sure [0]"},
    {"-ngld, --gpu-layers-draft, --n-gpu-layers-draft, --spec-draft-ngl", "N|auto|all", DRAFTING, set_gpu_layers,
     DRAFT(gpu_layers), {AUTOMATIC, INT_MAX}, "its layers on a GPU [auto]"},
    {"-devd, --device-draft, --spec-draft-device", "NAME,...", DRAFTING, set_string, DRAFT(devices),
     .help = "it takes the roomiest of these, or none [as --device]"},
    {"-td, --threads-draft, --spec-draft-threads", "N", DRAFTING, set_threads, DRAFT(threads), {-1, POOL_MAX_THREADS}, "[as -t]"},
    {"-ctkd, --cache-type-k-draft, --spec-draft-type-k", "TYPE", CHAT, set_draft_kv, .help = "always f16"},
    {"-ctvd, --cache-type-v-draft, --spec-draft-type-v", "TYPE", CHAT, set_draft_kv, .help = "always f16"},
    {0},
};
/* clang-format on */
