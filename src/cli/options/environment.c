/* environment.c - llama-server's environment variables. Most are LLAMA_ARG_ and an option's long name, in
 * capitals. The main thread reads them before the command line. */
#include "base/numbers.h"
#include "cli/options/table.h"

#include <ctype.h>
#include <stdio.h>
#include <unistd.h>

#define PREFIX "LLAMA_ARG_"

static const struct {
    const char *variable, *option;
} IRREGULAR[] = {
    {PREFIX "BATCH", "--batch-size"},
    {PREFIX "UBATCH", "--ubatch-size"},
    {PREFIX "N_PARALLEL", "--parallel"},
    {PREFIX "ROPE_SCALING_TYPE", "--rope-scaling"},
    {PREFIX "ENDPOINT_METRICS", "--metrics"},
    {PREFIX "ENDPOINT_PROPS", "--props"},
    {PREFIX "ENDPOINT_SLOTS", "--slots"},
    {PREFIX "THINK", "--reasoning-format"},
    {PREFIX "THINK_BUDGET", "--reasoning-budget"},
    {PREFIX "THINK_BUDGET_MESSAGE", "--reasoning-budget-message"},
    {PREFIX "SPEC_DRAFT_CACHE_TYPE_K", "--cache-type-k-draft"},
    {PREFIX "SPEC_DRAFT_CACHE_TYPE_V", "--cache-type-v-draft"},
    {PREFIX "SPEC_DRAFT_HF_REPO", "--hf-repo-draft"},
    {PREFIX "HFD_REPO", "--hf-repo-draft"},
    {PREFIX "STATIC_PATH", "--path"},
    {PREFIX "CHECKPOINT_MIN_SPACING_NT", "--checkpoint-min-step"},
    {"LLAMA_API_KEY", "--api-key"},
    {"LLAMA_CHAT_TEMPLATE_KWARGS", "--chat-template-kwargs"},
    {"LLAMA_LOG_FILE", "--log-file"},
    {"LLAMA_LOG_VERBOSITY", "--verbosity"},
    {"LLAMA_OFFLINE", "--offline"},
};

/* The long option that a variable stands for; empty if the variable is not one of llama-server's. */
static void option_name(span variable, char *name, size_t size)
{
    name[0] = 0;
    if (span_starts_with(variable, span_of(PREFIX)))
        snprintf(name, size, "--%.*s", SPAN_ARGS(span_from(variable, strlen(PREFIX))));
    for (char *c = name; *c; c++)
        *c = (char)(*c == '_' ? '-' : tolower((unsigned char)*c));
    for (int i = 0; i < COUNT_OF(IRREGULAR); i++)
        if (span_is(variable, IRREGULAR[i].variable))
            snprintf(name, size, "%s", IRREGULAR[i].option);
}

static bool is_given(const option *wanted, char **arguments)
{
    for (; *arguments; arguments++)
        if (option_has_name(wanted, (span){*arguments, strcspn(*arguments, "=")}))
            return true;
    return false;
}

/* Applies one variable, if its option is one that the server has too and the command line does not give it.
 * For a switch, a false value means its --no- form, if it has one. */
static bool apply(options *o, command_flag command, char **arguments, const char *name, const char *value,
                  error *err)
{
    const option *found = find_option(command, span_of(name));
    bool on = strcmp(switch_word(value), "on") == 0 || strcmp(value, "yes") == 0;
    bool off = strcmp(switch_word(value), "off") == 0 || strcmp(value, "no") == 0;
    if (!found || !((found->commands & SERVE) || found->set == set_sweep) || is_given(found, arguments))
        return true;
    if (found->argument && found->argument[0] != '[')
        return option_apply(found, o, value, err);
    if (found->argument && (on || off))
        return found->set(found, o, on ? NULL : "off", err);
    if (found->argument && !option_has_choice(found, value))
        return fail(err, "'%.60s' is not one of %.*s", value, (int)strlen(found->argument) - 2,
                    found->argument + 1);
    if (found->argument)
        return option_apply(found, o, value, err);
    if (!on && !off)
        return fail(err, "'%.60s' is not 1 or 0", value);
    char opposite[200];
    snprintf(opposite, sizeof opposite, "--no-%s", name + 2);
    found = on ? found : find_option(command, span_of(opposite));
    return !found || found->set(found, o, NULL, err);
}

bool options_read_environment(options *o, command_flag command, char **arguments, error *err)
{
    for (char **entry = environ; *entry; entry++) {
        span value = span_of(*entry), variable = span_take_until(&value, '=');
        char name[160];
        option_name(variable, name, sizeof name);
        o->spelling = variable;
        /* An empty variable counts as unset, but an empty key must not open the server. */
        bool counts = value.size || (command == SERVE && strncmp(name, "--api-key", 9) == 0);
        if (name[0] && counts && !apply(o, command, arguments, name, value.data, err))
            return fail(err, "%.*s: %s", SPAN_ARGS(variable), err->message);
    }
    return true;
}
