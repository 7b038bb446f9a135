/* sampling.c - the options that set how requests are sampled, unless they say otherwise. Those that depend on
 * each other are only noted, and take effect in options_settle_sampling. */
#include "base/numbers.h"
#include "cli/options/table.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>

static bool set_seed(const option *self, options *o, const char *value, error *err)
{
    (void)self;
    char *end;
    errno = 0;
    o->chat.defaults.sampling.seed = strtoll(value, &end, 10);
    return (end != value && !*end && errno == 0) || fail(err, "'%.60s' is not a whole number", value);
}

static bool add_bias(const option *self, options *o, const char *value, error *err)
{
    (void)self;
    sampling *s = &o->chat.defaults.sampling;
    span id = {value, strspn(value, "0123456789")}, amount = span_from(span_of(value), id.size);
    double token = id.size ? strtod(id.data, NULL) : -1, bias;
    if (token < 0 || token > INT_MAX || (*amount.data != '+' && *amount.data != '-') ||
        !parse_number(amount, (limits){-INFINITY, INFINITY}, false, &bias, err))
        return fail(err, "'%.60s' is not a token's id and a bias, such as 1234+1.5 or 1234-inf", value);
    if (s->bias_count == MAX_BIAS_OPTIONS)
        return fail(err, "it can be given at most %d times", MAX_BIAS_OPTIONS);
    o->sampling.biases[s->bias_count++] = sampler_bias((int)token, bias);
    s->biases = o->sampling.biases;
    return true;
}

static bool add_breaker(const option *self, options *o, const char *value, error *err)
{
    (void)self;
    o->sampling.replaces_breakers = true;
    if (strcmp(value, "none") == 0)
        o->sampling.breaker_count = 0;
    else if (o->sampling.breaker_count == DRY_MAX_BREAKERS)
        return fail(err, "it can be given at most %d times", DRY_MAX_BREAKERS);
    else
        o->sampling.breakers[o->sampling.breaker_count++] = value;
    return true;
}

/* Appends `text` with the escapes \n, \r, \t, \', \", \\ and \xHH replaced. Any other backslash stays. */
static void add_unescaped(buffer *out, const char *text)
{
    static const char WRITTEN[] = "nrt'\"\\", MEANT[] = "\n\r\t'\"\\";
    while (*text) {
        char byte = *text++;
        if (byte == '\\' && *text && strchr(WRITTEN, *text)) {
            byte = MEANT[strchr(WRITTEN, *text) - WRITTEN];
            text++;
        } else if (byte == '\\' && *text == 'x' && isxdigit((unsigned char)text[1]) &&
                   isxdigit((unsigned char)text[2])) {
            byte = (char)strtol((char[]){text[1], text[2], 0}, NULL, 16);
            text += 3;
        }
        buffer_append(out, &byte, 1);
    }
}

/* This waits for all the options, because --no-escape may follow the breakers. */
static bool settle_breakers(options *o, error *err)
{
    buffer all = {0}, one = {0};
    bool ok = true;
    for (int i = 0; ok && i < o->sampling.breaker_count; i++) {
        buffer_truncate(&one, 0);
        if (o->sampling.keeps_escapes)
            buffer_puts(&one, o->sampling.breakers[i]);
        else
            add_unescaped(&one, o->sampling.breakers[i]);
        ok = dry_add_breaker(&all, buffer_span(&one), err) ||
             fail(err, "--dry-sequence-breaker: %s", err->message);
    }
    if (ok && o->sampling.replaces_breakers) {
        memcpy(o->sampling.breaker_bytes, buffer_span(&all).data, all.size);
        o->chat.defaults.sampling.dry.breakers = (span){o->sampling.breaker_bytes, all.size};
    }
    buffer_free(&one);
    buffer_free(&all);
    return ok;
}

/* llama.cpp has a letter for each sampler. A list may leave ours out, but not reorder them. The others can be
 * anywhere in it, since the options that would turn them on are refused. */
static bool set_sampler_letters(const option *self, options *o, const char *value, error *err)
{
    (void)self;
    static const char OURS[] = "edkpmt", OTHERS[] = "syxa";
    _Static_assert(sizeof OURS <= sizeof o->sampling.left_out, "all of them can be left out");
    const char *next = OURS;
    for (const char *letter = value; *letter; letter++) {
        const char *found = strchr(next, *letter);
        if (!found && !strchr(OTHERS, *letter))
            return fail(err, "this list is not supported; " OUR_SAMPLERS);
        next = found ? found + 1 : next;
    }
    char *end = o->sampling.left_out;
    for (const char *letter = OURS; *letter; letter++)
        if (!strchr(value, *letter))
            *end++ = *letter;
    *end = 0;
    return true;
}

static bool set_samplers(const option *self, options *o, const char *value, error *err)
{
    static const struct {
        char letter;
        const char *names;
    } SAMPLERS[] = {{'e', "penalties"},
                    {'d', "dry"},
                    {'s', "top_n_sigma top-n-sigma"},
                    {'k', "top_k top-k"},
                    {'y', "typ_p typ-p typ typical typical-p"},
                    {'p', "top_p top-p nucleus"},
                    {'m', "min_p min-p"},
                    {'x', "xtc"},
                    {'t', "temperature temp"},
                    {'a', "adaptive_p adaptive-p"}};
    buffer letters = {0};
    bool ok = true;
    for (span list = span_of(value); ok && list.size;) {
        span name = span_trim(span_take_until(&list, ';'));
        int i = 0;
        while (i < COUNT_OF(SAMPLERS) && word_index(SAMPLERS[i].names, " ", name) < 0)
            i++;
        if (i < COUNT_OF(SAMPLERS))
            buffer_append(&letters, &SAMPLERS[i].letter, 1);
        else
            ok = fail(err, "'%.*s' is not supported; " OUR_SAMPLERS, SPAN_ARGS(name));
    }
    ok = ok && set_sampler_letters(self, o, buffer_span(&letters).data, err);
    buffer_free(&letters);
    return ok;
}

static void turn_off(sampling *s, char letter)
{
    switch (letter) {
    case 'e':
        s->repeat_penalty = 1;
        s->presence_penalty = s->frequency_penalty = 0;
        break;
    case 'd': s->dry.multiplier = 0; break;
    case 'k': s->top_k = 0; break;
    case 'p': s->top_p = 1; break;
    case 'm': s->min_p = 0; break;
    default: assert(letter == 't'); s->temperature = 1;
    }
}

bool options_settle_sampling(options *o, error *err)
{
    for (const char *letter = o->sampling.left_out; *letter; letter++)
        turn_off(&o->chat.defaults.sampling, *letter);
    return settle_breakers(o, err);
}

/* It is compiled once here, so that a fault stops the start rather than every request. */
static bool set_schema(const option *self, options *o, const char *value, error *err)
{
    reply_demands demands = {.schema_field = "schema"};
    reply_rules rules = {0};
    bool ok = json_parse(span_of(value), &demands.schema, err) &&
              (json_object_is_type(demands.schema, json_type_object) || fail(err, "not a JSON object")) &&
              rules_make(&rules, &demands, &(toolbox){0}, err);
    rules_free(&rules);
    json_object_put(demands.schema);
    return ok && set_string(self, o, value, err);
}

static bool set_schema_file(const option *self, options *o, const char *value, error *err)
{
    static buffer text; /* the options borrow it for good */
    buffer_truncate(&text, 0);
    return read_text_file(value, MIB, &text, err) && set_schema(self, o, buffer_span(&text).data, err);
}

#define SAMPLING(member) AT(chat.defaults.sampling.member)

/* clang-format off */
const option SAMPLING_OPTIONS[] = {
    {"--temp, --temperature", "X", CHAT, set_real, SAMPLING(temperature), TEMPERATURE_LIMITS, "0 is greedy [1.0]"},
    {"--top-k", "N", CHAT, set_integer, SAMPLING(top_k), {-1, INT_MAX}, "0 keeps all tokens [20]"},
    {"--top-p", "X", CHAT, set_real, SAMPLING(top_p), SHARE_LIMITS, "1 keeps all tokens [1.0]"},
    {"--min-p", "X", CHAT, set_real, SAMPLING(min_p), SHARE_LIMITS, "0 keeps all tokens [0]"},
    {"--repeat-penalty", "X", CHAT, set_real, SAMPLING(repeat_penalty), REPEAT_PENALTY_LIMITS, "1 is off [1.0]"},
    {"--presence-penalty", "X", CHAT, set_real, SAMPLING(presence_penalty), PENALTY_LIMITS, "0 is off [0]"},
    {"--frequency-penalty", "X", CHAT, set_real, SAMPLING(frequency_penalty), PENALTY_LIMITS, "0 is off [0]"},
    {"--repeat-last-n", "N", CHAT, set_integer, SAMPLING(penalty_window), {-1, INT_MAX},
     "recent tokens that penalties see; -1 for all [64]"},
    {"-s, --seed", "N", CHAT, set_seed, .help = "makes sampling repeatable [-1: random]"},
    {"--samplers", "NAME;...", CHAT, set_samplers, .help = "those left out are off [penalties;dry;top_k;top_p;min_p;temperature]"},
    {"--sampler-seq, --sampling-seq", "LETTERS", CHAT, set_sampler_letters, .help = "the same, by letters [edkpmt]"},
    {"--dry-multiplier", "X", CHAT, set_real, SAMPLING(dry.multiplier), PENALTY_LIMITS, "the penalty for going on with a repeat; 0 is off [0]"},
    {"--dry-base", "X", CHAT, set_real, SAMPLING(dry.base), {1, DRY_GREATEST_BASE}, "it grows so for each further token [1.75]"},
    {"--dry-allowed-length", "N", CHAT, set_integer, SAMPLING(dry.allowed_length), {0, INT_MAX}, "a repeat this long goes unpunished [2]"},
    {"--dry-penalty-last-n", "N", CHAT, set_integer, SAMPLING(dry.window), {-1, INT_MAX}, "recent tokens that it sees; -1 for all [64]"},
    {"--dry-sequence-breaker", "TEXT", CHAT, add_breaker, .help = "ends a repeat; give it for each, or none [\\n : \" *]"},
    {"-e, --escape", NULL, CHAT, set_false, AT(sampling.keeps_escapes), .help = "read \\n and the like in those [on]"},
    {"--no-escape", NULL, CHAT, set_true, AT(sampling.keeps_escapes), .help = "do not"},
    {"-l, --logit-bias", "ID+X|ID-X", CHAT, add_bias, .help = "add to a token's logit; ID-inf bans it"},
    {"--ignore-eos", NULL, CHAT, set_true, AT(chat.defaults.ignore_end), .help = "go on past the end of the turn"},
    {"-j, --json-schema", "JSON", CHAT, set_schema, AT(chat.defaults.schema), .help = "answers follow this schema"},
    {"-jf, --json-schema-file", "FILE", CHAT, set_schema_file, AT(chat.defaults.schema), .help = "the same, from a file"},
    {0},
};
/* clang-format on */
