#include "base/numbers.h"
#include "cli/option_table.h"

#include <stdio.h>

#define HELP_COLUMN 38

static const option *const TABLES[] = {COMMAND_OPTIONS, CHAT_OPTIONS, ENGINE_OPTIONS, GPU_OPTIONS};

/* Goes through all the tables. Starts from NULL, and ends with it. */
static const option *next_option(const option *o, int *table)
{
    for (o = o ? o + 1 : TABLES[ *table = 0]; !o->names; o = TABLES[*table])
        if (++*table == COUNT_OF(TABLES))
            return NULL;
    return o;
}

static const option *find_option(command_flag command, span name)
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

bool options_parse(options *o, command_flag command, char **arguments, error *err)
{
    *o = (options){
        .chat = CHAT_DEFAULTS,
        .server = SERVER_DEFAULTS,
        .bench = {.prompts = {1, {512}}, .generations = {1, {128}}, .depths = {1, {0}}, .repetitions = 5}};
    while (*arguments && !o->help) {
        const char *word = *arguments++, *value = strncmp(word, "--", 2) == 0 ? strchr(word, '=') : NULL;
        span name = value ? (span){word, (size_t)(value++ - word)} : span_of(word);
        const option *found = find_option(command, name);
        if (!found)
            return fail(err,
                        word[0] == '-' ? "unknown option '%.*s'; --help lists them"
                                       : "unexpected argument '%.*s'; name the model with -m",
                        SPAN_ARGS(name));
        if (!value && takes_word(found, *arguments))
            value = *arguments++;
        else if (value && !takes_word(found, value))
            return fail(err, "%.*s does not take the value '%.60s'", SPAN_ARGS(name), value);
        if (!value && found->argument && found->argument[0] != '[')
            return fail(err, "%.*s needs a value: %s", SPAN_ARGS(name), found->argument);
        if (!found->set(found, o, value, err))
            return fail(err, "%.*s: %s", SPAN_ARGS(name), err->message);
    }
    return o->help || o->list_devices || o->chat.engine.path ||
           fail(err, "name a model with -m FILE, or try --demo");
}

void options_print_help(command_flag command)
{
    int table;
    for (const option *o = NULL; (o = next_option(o, &table));)
        if ((o->commands & command) && o->help) {
            int width = printf("  %s %s", o->names, o->argument ? o->argument : "");
            printf("%*s%s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 1, "", o->help);
        }
    if (command == PLAN)
        printf("\nIt also takes every option of `lagoon serve`.\n");
    printf("\nAccepted from llama.cpp, with no effect:\n");
    for (const option *o = NULL; (o = next_option(o, &table));)
        if ((o->commands & command) && !o->help)
            printf("  %s%s%s\n", o->names, o->argument ? " " : "", o->argument ? o->argument : "");
}
