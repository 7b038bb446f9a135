/* options.c - reads the environment and then the words of the command line, checks the combinations, and
 * prints the help.
 *
 * Options take effect in order, so of two that set one thing the later wins. */
#include "base/log.h"
#include "base/numbers.h"
#include "cli/options/table.h"

#include <assert.h>
#include <stdio.h>

#define HELP_COLUMN 38
#define HELP_WIDTH 110

static const option *const TABLES[] = {COMMAND_OPTIONS, SERVER_OPTIONS, CHAT_OPTIONS,   SAMPLING_OPTIONS,
                                       CACHE_OPTIONS,   DRAFT_OPTIONS,  ENGINE_OPTIONS, GPU_OPTIONS,
                                       IGNORED_OPTIONS, REFUSED_OPTIONS};

const option *next_option(const option *o, int *table)
{
    if (!o)
        *table = 0;
    const option *next = o ? o + 1 : TABLES[0];
    while (!next->names) {
        ++*table;
        if (*table == COUNT_OF(TABLES))
            return NULL;
        next = TABLES[*table];
    }
    return next;
}

/* `plan` takes all of `serve`'s options, so that one command line does for both. */
static bool is_for(const option *o, command_flag command)
{
    return o->commands & (command == PLAN ? PLAN | SERVE : command);
}

bool option_has_name(const option *o, span name)
{
    char plain[64];
    if (name.size > sizeof plain)
        return false;
    bool is_long = span_starts_with(name, span_of("--"));
    for (size_t i = 0; i < name.size; i++)
        plain[i] = (char)(is_long && name.data[i] == '_' ? '-' : name.data[i]);
    return word_index(o->names, ", ", (span){plain, name.size}) >= 0;
}

const option *find_option(command_flag command, span name)
{
    int table;
    for (const option *o = NULL; (o = next_option(o, &table));)
        if (is_for(o, command) && option_has_name(o, name))
            return o;
    return NULL;
}

bool option_has_choice(const option *o, const char *word)
{
    assert(o->argument[0] == '[');
    char choices[64];
    snprintf(choices, sizeof choices, "%.*s", (int)strlen(o->argument) - 2, o->argument + 1);
    return word_index(choices, "|", span_of(switch_word(word))) >= 0;
}

/* Whether `word`, which may be NULL, can be the option's value. */
static bool takes_word(const option *o, const char *word)
{
    return word && o->argument && (o->argument[0] != '[' || option_has_choice(o, word));
}

/* Whether at most `edits` insertions, deletions, changes and swaps of neighbours turn one into the other. */
static bool is_within(span a, span b, int edits)
{
    for (; a.size && b.size && *a.data == *b.data; b = span_from(b, 1))
        a = span_from(a, 1);
    if (!a.size || !b.size || !edits)
        return a.size + b.size <= (size_t)edits;
    bool swapped = a.size > 1 && b.size > 1 && a.data[0] == b.data[1] && a.data[1] == b.data[0];
    size_t skipped = swapped ? 2 : 1;
    return is_within(span_from(a, 1), b, edits - 1) || is_within(a, span_from(b, 1), edits - 1) ||
           is_within(span_from(a, skipped), span_from(b, skipped), edits - 1);
}

/* Suggests the nearest name. A longer word may be further from it, and each match lowers the distance that a
 * later one must be within. */
static bool refuse_unknown(command_flag command, span word, error *err)
{
    span nearest = {0};
    int table, edits = 0;
    if (word.size > 4)
        edits = word.size > 8 ? 2 : 1;
    for (const option *o = NULL; (o = next_option(o, &table));)
        for (span names = span_of(is_for(o, command) ? o->names : ""); names.size;)
            for (span name = span_trim(span_take_until(&names, ',')); edits && is_within(word, name, edits);
                 edits--)
                nearest = name;
    if (nearest.size)
        return fail(err, "unknown option '%.*s'; did you mean %.*s? --help lists them", SPAN_ARGS(word),
                    SPAN_ARGS(nearest));
    return fail(err, "unknown option '%.*s'; --help lists them", SPAN_ARGS(word));
}

/* Checks and completes what depends on several options, once all have been read. */
static bool settle(options *o, command_flag command, error *err)
{
    engine_options *chosen = &o->chat.engine;
    if (o->log_file && !log_copy_to(o->log_file, err)) /* now that all inputs are known */
        return fail(err, "--log-file: %s", err->message);
    if (!options_settle_sampling(o, err))
        return false;
    if (o->draft.by_model && !o->chat.speculation.by_lookup && !chosen->draft.path && !o->draft.repository)
        log_warning("--spec-type asks for a draft model, but -md names none, so nothing is drafted");
    if (!o->draft.by_model || o->chat.speculation.most == 0)
        chosen->draft.path = o->draft.repository = NULL;
    if (o->remote.url && (o->bench.devices || o->bench.kv_types))
        return fail(err, "--url times a server as it is, so --devices, --kv-types and --matrix do not apply");
    if (o->remote.url &&
        (o->bench.step_rows.count > 1 || o->bench.threads.count > 1 || o->bench.cpu_expert_layers.count > 1))
        return fail(err, "--url times a server as it is, so lists of -ub, -t and -ncmoe do not apply");
    if (o->chat.speculation.least > o->chat.speculation.most)
        return fail(err, "--spec-draft-n-min is more than --spec-draft-n-max");
    /* For these two commands the first operand is the model, unless an option named it. */
    if ((command & (INSPECT | QUANTIZE)) && !chosen->path && !o->hub.model) {
        chosen->path = o->operands[0];
        o->operands[0] = o->operands[1];
        o->operands[1] = NULL;
    }
    if ((command == INSPECT && o->operands[0]) || (command == QUANTIZE && o->operands[1]))
        return fail(err, "the model is named twice");
    bool suggests_a_model = command == SERVE || (command == PLAN && !o->json);
    return !(command & MODEL_READERS) || chosen->path || o->hub.model || o->remote.url || suggests_a_model ||
           fail(err, NO_MODEL_NAMED);
}

static int most_operands(command_flag command)
{
    if (command & (QUANTIZE | COMPARE))
        return 2;
    return command & (CACHE | INSPECT | PULL | LAUNCH) ? 1 : 0;
}

/* For a word that is neither an option of the command nor an operand that it has room for. */
static bool refuse_word(command_flag command, span word, error *err)
{
    if (command == LAUNCH)
        return fail(err, "'%.*s' is not an option of this command; what is for the agent goes after --",
                    SPAN_ARGS(word));
    if (span_starts_with(word, span_of("-")))
        return refuse_unknown(command, word, err);
    const char *advice = "";
    if (command == RUN)
        advice = "; give a prompt with -p, and name the model with -m";
    else if (!most_operands(command))
        advice = "; name the model with -m";
    return fail(err, "unexpected argument '%.*s'%s", SPAN_ARGS(word), advice);
}

/* Takes one option and its value off the front of the words. A long option may also be --name=value. */
static bool read_option(options *o, command_flag command, char ***rest, error *err)
{
    char **words = *rest;
    int taken = 1;
    const char *equals = strncmp(words[0], "--", 2) == 0 ? strchr(words[0], '=') : NULL;
    const char *value = equals ? equals + 1 : NULL;
    span name = equals ? (span){words[0], (size_t)(equals - words[0])} : span_of(words[0]);
    const option *found = find_option(command, name);
    if (!found)
        return refuse_word(command, name, err);
    if (value && !takes_word(found, value))
        return fail(err, "%.*s does not take the value '%.60s'", SPAN_ARGS(name), value);
    if (!value && takes_word(found, words[1])) {
        value = words[1];
        taken++;
    }
    bool takes_two = found->argument && strchr(found->argument, ' ');
    if ((!value && found->argument && found->argument[0] != '[') || (takes_two && !words[taken]))
        return fail(err, "%.*s needs a value: %s", SPAN_ARGS(name), found->argument);
    if (takes_two)
        taken++;
    *rest = words + taken;
    o->spelling = name;
    return option_apply(found, o, value, err) || fail(err, "%.*s: %s", SPAN_ARGS(name), err->message);
}

bool options_parse(options *o, command_flag command, char **arguments, error *err)
{
    *o = (options){
        .chat = CHAT_DEFAULTS,
        .server = SERVER_DEFAULTS,
        .draft.by_model = true,
        .eval = {.suite = "agent", .max_tokens = 8192, .repeats = 1},
        .record.arguments = arguments,
        .perplexity.base_kv = {TYPE_F16, TYPE_F16},
        .bench = {.prompts = {1, {512}}, .generations = {1, {128}}, .depths = {1, {0}}, .repetitions = 5}};
    if (command & (SERVE | PLAN | BENCH))
        o->chat.engine.plan.sequences = AUTOMATIC;
    if (!options_read_environment(o, command, arguments, err))
        return false;
    int operands = 0;
    while (*arguments && !o->help) {
        if (command == LAUNCH && strcmp(*arguments, "--") == 0) {
            o->launch.arguments = arguments + 1;
            break;
        }
        if (**arguments != '-' && operands < most_operands(command)) {
            o->operands[operands++] = *arguments++;
            continue;
        }
        if (!read_option(o, command, &arguments, err))
            return false;
    }
    return o->help || o->version || o->list_devices || settle(o, command, err);
}

/* Prints the names of a table's options as one paragraph under a heading, or nothing if the command
 * has none. */
static void print_names(const option *table, command_flag command, const char *heading)
{
    int column = 0;
    for (const option *o = table; o->names; o++)
        for (span names = span_of(o->commands & command ? o->names : ""); names.size;) {
            span name = span_trim(span_take_until(&names, ','));
            if (column == 0)
                printf("\n%s", heading);
            if (column == 0 || column + (int)name.size >= HELP_WIDTH)
                column = printf("\n ") - 1;
            column += printf(" %.*s", SPAN_ARGS(name));
        }
    if (column)
        printf("\n");
}

void options_print_help(command_flag command)
{
    int table;
    for (const option *o = NULL; (o = next_option(o, &table));)
        if ((o->commands & command) && o->help && TABLES[table] != REFUSED_OPTIONS) {
            int width = printf("  %s %s", o->names, o->argument ? o->argument : "");
            printf("%*s%s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 1, "", o->help);
        }
    if (command == PLAN)
        printf("\nIt also takes every option of `lagoon serve`.\n");
    print_names(IGNORED_OPTIONS, command, "Accepted from llama.cpp, with no effect:");
    print_names(REFUSED_OPTIONS, command, "Refused, unless their value turns them off:");
}
