#include "base/numbers.h"
#include "cli/option_table.h"

#include <stdio.h>

#define HELP_COLUMN 38

static const option *const TABLES[] = {COMMAND_OPTIONS, SERVER_OPTIONS, CHAT_OPTIONS, CACHE_OPTIONS,
                                       DRAFT_OPTIONS,   ENGINE_OPTIONS, GPU_OPTIONS};

const option *next_option(const option *o, int *table)
{
    for (o = o ? o + 1 : TABLES[ *table = 0]; !o->names; o = TABLES[*table])
        if (++*table == COUNT_OF(TABLES))
            return NULL;
    return o;
}

const option *find_option(command_flag command, span name)
{
    int table;
    for (const option *o = NULL; (o = next_option(o, &table));)
        if ((o->commands & (command == PLAN ? PLAN | SERVE : command)) &&
            word_index(o->names, ", ", name) >= 0)
            return o;
    return NULL;
}

/* An optional value, such as [0|1], is taken only if the next word is one of its choices. */
static bool takes_word(const option *o, const char *word)
{
    if (!word || !o->argument || o->argument[0] != '[')
        return word && o->argument;
    char choices[64];
    snprintf(choices, sizeof choices, "%.*s", (int)strlen(o->argument) - 2, o->argument + 1);
    return word_index(choices, "|", span_of(word)) >= 0;
}

/* Names the option that starts most like it, if that is most of it. */
static bool refuse_unknown(command_flag command, span word, error *err)
{
    span nearest = {0};
    size_t longest = max_size(word.size / 2 + 1, 4);
    int table;
    for (const option *o = NULL; (o = next_option(o, &table));)
        for (span names = span_of(o->commands & command ? o->names : ""); names.size;)
            for (span name = span_trim(span_take_until(&names, ','));
                 longest < word.size && span_starts_with(name, span_head(word, longest + 1)); longest++)
                nearest = name;
    if (nearest.size)
        return fail(err, "unknown option '%.*s'; did you mean %.*s? --help lists them", SPAN_ARGS(word),
                    SPAN_ARGS(nearest));
    return fail(err, "unknown option '%.*s'; --help lists them", SPAN_ARGS(word));
}

/* What depends on several options. */
static bool settle(options *o, command_flag command, error *err)
{
    engine_options *chosen = &o->chat.engine;
    if (!o->draft.by_model || o->chat.speculation.most == 0)
        chosen->draft.path = NULL;
    if (o->chat.speculation.least > o->chat.speculation.most)
        return fail(err, "--spec-draft-n-min is more than --spec-draft-n-max");
    if ((command & (INSPECT | QUANTIZE)) && !chosen->path && !o->hub.model) {
        chosen->path = o->operands[0];
        o->operands[0] = o->operands[1];
        o->operands[1] = NULL;
    }
    if ((command & (INSPECT | QUANTIZE)) && o->operands[command == QUANTIZE])
        return fail(err, "the model is named twice");
    return !(command & MODEL_READERS) || chosen->path || o->hub.model || o->remote.url ||
           fail(err, "name a model with -m FILE or -hf xs, or try --demo");
}

bool options_parse(options *o, command_flag command, char **arguments, error *err)
{
    *o = (options){
        .chat = CHAT_DEFAULTS,
        .server = SERVER_DEFAULTS,
        .draft.by_model = true,
        .eval = {"agent", .max_tokens = 512, .repeats = 1},
        .arguments = arguments,
        .perplexity.base_kv = {TYPE_F16, TYPE_F16},
        .bench = {.prompts = {1, {512}}, .generations = {1, {128}}, .depths = {1, {0}}, .repetitions = 5}};
    if (command & (SERVE | PLAN))
        o->chat.engine.plan.sequences = AUTOMATIC;
    if (!options_read_environment(o, command, arguments, err))
        return false;
    int operands = 0, most_operands = command & (QUANTIZE | COMPARE)       ? 2
                                      : command & (CACHE | INSPECT | PULL) ? 1
                                                                           : 0;
    while (*arguments && !o->help) {
        if (**arguments != '-' && operands < most_operands) {
            o->operands[operands++] = *arguments++;
            continue;
        }
        const char *word = *arguments++, *value = strncmp(word, "--", 2) == 0 ? strchr(word, '=') : NULL;
        span name = value ? (span){word, (size_t)(value++ - word)} : span_of(word);
        const option *found = find_option(command, name);
        if (!found)
            return word[0] == '-' ? refuse_unknown(command, name, err)
                                  : fail(err, "unexpected argument '%.*s'%s", SPAN_ARGS(name),
                                         most_operands ? "" : "; name the model with -m");
        if (!value && takes_word(found, *arguments))
            value = *arguments++;
        else if (value && !takes_word(found, value))
            return fail(err, "%.*s does not take the value '%.60s'", SPAN_ARGS(name), value);
        if (!value && found->argument && found->argument[0] != '[')
            return fail(err, "%.*s needs a value: %s", SPAN_ARGS(name), found->argument);
        o->spelling = name;
        if (!found->set(found, o, value, err))
            return fail(err, "%.*s: %s", SPAN_ARGS(name), err->message);
    }
    return o->help || o->version || o->list_devices || settle(o, command, err);
}

void options_print_help(command_flag command)
{
    int table;
    for (const option *o = NULL; (o = next_option(o, &table));)
        if ((o->commands & command) && o->help && o->set != refuse) {
            int width = printf("  %s %s", o->names, o->argument ? o->argument : "");
            printf("%*s%s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 1, "", o->help);
        }
    if (command == PLAN)
        printf("\nIt also takes every option of `lagoon serve`.\n");
    if (command & WITH_ENGINE)
        printf("\nAccepted from llama.cpp, with no effect:\n");
    for (const option *o = NULL; (o = next_option(o, &table));)
        if ((o->commands & command) && !o->help)
            printf("  %s%s%s\n", o->names, o->argument ? " " : "", o->argument ? o->argument : "");
}
