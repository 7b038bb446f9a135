/* agents.c - what each agent must be told. docs/agents.md names the versions that these settings were
 * run with. */
#include "base/embedded.h"
#include "base/numbers.h"
#include "cli/launch/launch.h"

#include <assert.h>

/* A first prompt can take many minutes on a CPU, and a request may wait behind another's. */
#define PATIENCE_SECONDS 3600

buffer *settings_add(settings *s, setting_kind kind, const char *name)
{
    assert(s->count < MAX_SETTINGS);
    s->items[s->count] = (setting){kind, name};
    return &s->items[s->count++].value;
}

static buffer *variable(settings *s, const char *name)
{
    return settings_add(s, SETTING_VARIABLE, name);
}

static buffer *preference(settings *s, const char *name)
{
    return settings_add(s, SETTING_DEFAULT, name);
}

static buffer *argument(settings *s)
{
    return settings_add(s, SETTING_ARGUMENT, NULL);
}

static void describe_claude(const served_model *m, settings *s)
{
    static const char *const MODELS[] = {"ANTHROPIC_MODEL",
                                         "ANTHROPIC_DEFAULT_FABLE_MODEL",
                                         "ANTHROPIC_DEFAULT_OPUS_MODEL",
                                         "ANTHROPIC_DEFAULT_SONNET_MODEL",
                                         "ANTHROPIC_DEFAULT_HAIKU_MODEL",
                                         "CLAUDE_CODE_SUBAGENT_MODEL"};
    /* These would send the requests elsewhere, or another service's credentials here. */
    static const char *const REMOVED[] = {"ANTHROPIC_API_KEY",       "ANTHROPIC_CUSTOM_HEADERS",
                                          "CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX",
                                          "CLAUDE_CODE_USE_FOUNDRY", "CLAUDE_CODE_USE_MANTLE",
                                          "CLAUDE_CODE_USE_GATEWAY", "CLAUDE_CODE_USE_ANTHROPIC_AWS"};
    for (int i = 0; i < COUNT_OF(REMOVED); i++)
        variable(s, REMOVED[i]);
    buffer_puts(variable(s, "ANTHROPIC_BASE_URL"), m->url.text);
    settings_add(s, SETTING_KEY, "ANTHROPIC_AUTH_TOKEN");
    /* Otherwise a provider in the user's settings.json wins over the environment. */
    buffer_puts(variable(s, "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST"), "1");
    for (int i = 0; i < COUNT_OF(MODELS); i++)
        buffer_puts(variable(s, MODELS[i]), m->model);
    buffer_printf(variable(s, "CLAUDE_CODE_MAX_CONTEXT_TOKENS"), "%d", m->context);
    buffer_printf(preference(s, "CLAUDE_CODE_MAX_OUTPUT_TOKENS"), "%d", m->reply_tokens);
    buffer_printf(preference(s, "API_TIMEOUT_MS"), "%d", PATIENCE_SECONDS * 1000);
    buffer_printf(preference(s, "CLAUDE_STREAM_IDLE_TIMEOUT_MS"), "%d", PATIENCE_SECONDS * 1000);
    /* Keeps rare tools out of the prompt until needed. By default only Anthropic's servers get it. */
    buffer_puts(preference(s, "ENABLE_TOOL_SEARCH"), "true");
    /* Requests that the user did not make, and would wait behind. */
    buffer_puts(preference(s, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"), "1");
    buffer_puts(preference(s, "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION"), "false");
    /* Only Anthropic's servers judge auto mode's actions themselves. */
    buffer_puts(preference(s, "CLAUDE_CODE_AUTO_MODE_SERVER"), "0");
}

/* Without an entry Codex assumes a context of its own, and offers neither apply_patch nor tool search. An
 * entry has to bring its instructions. */
static void write_codex_catalog(const served_model *m, buffer *out)
{
    buffer_printf(
        out,
        "{\"models\": [{\n"
        "  \"slug\": \"%s\", \"display_name\": \"%s\", \"description\": \"Served by Lagoon\",\n"
        "  \"context_window\": %d, \"max_context_window\": %d,\n"
        "  \"visibility\": \"list\", \"priority\": 0, \"supported_in_api\": true,\n"
        "  \"input_modalities\": [\"text\"], \"truncation_policy\": {\"mode\": \"tokens\", \"limit\": %d},\n"
        "  \"shell_type\": \"unified_exec\", \"apply_patch_tool_type\": \"freeform\",\n"
        "  \"supports_search_tool\": true, \"supports_parallel_tool_calls\": true,\n"
        "  \"experimental_supported_tools\": [], \"supported_reasoning_levels\": [],\n"
        "  \"supports_reasoning_summaries\": false, \"support_verbosity\": false,\n"
        "  \"base_instructions\": \"",
        m->model, m->model, m->context, m->context, min_int(m->context / 8, 10000));
    json_write_escaped(out, embedded("src/cli/launch/codex-instructions.txt"));
    buffer_puts(out, "\"\n}]}\n");
}

static void describe_codex(const served_model *m, settings *s)
{
    write_codex_catalog(m, settings_add(s, SETTING_FILE, "models.json"));
    settings_add(s, SETTING_KEY, KEY_VARIABLE);
    buffer_printf(
        argument(s),
        "--config=model_providers.lagoon={name=\"Lagoon\", base_url=\"%s\", wire_api=\"responses\", "
        "env_key=\"" KEY_VARIABLE "\", stream_idle_timeout_ms=%d}",
        m->openai_url.text, PATIENCE_SECONDS * 1000);
    buffer_puts(argument(s), "--config=model_provider=\"lagoon\"");
    buffer_printf(argument(s), "--config=model=\"%s\"", m->model);
    /* A value that is not TOML is taken as it is, so the path needs no escapes. */
    buffer_printf(argument(s), "--config=model_catalog_json=%s/models.json", m->folder.text);
    buffer_printf(argument(s), "--config=model_context_window=%d", m->context);
    buffer_puts(argument(s), "--config=web_search=\"disabled\""); /* OpenAI's servers run that tool */
}

/* From version 2, opencode joins a shared service that never sees our environment, unless it is told to stand
 * alone. Version 1 refuses that option. */
static bool opencode_has_service(void)
{
    FILE *help = popen("opencode --help </dev/null 2>&1", "re"); /* NOLINT(cert-env33-c): a fixed command */
    bool found = false;
    for (char line[512]; help && fgets(line, sizeof line, help);)
        found |= strstr(line, "--standalone") != NULL;
    if (help)
        pclose(help);
    return found;
}

/* This is version 1's format, which version 2 also reads. Other providers are off, so none is a fallback. */
static void describe_opencode(const served_model *m, settings *s)
{
    settings_add(s, SETTING_KEY, KEY_VARIABLE);
    buffer_printf(variable(s, "OPENCODE_CONFIG_CONTENT"),
                  "{\"model\": \"lagoon/%s\", \"small_model\": \"lagoon/%s\",\n"
                  "    \"enabled_providers\": [\"lagoon\"],\n"
                  "    \"provider\": {\"lagoon\": {\"name\": \"Lagoon\",\n"
                  "      \"npm\": \"@ai-sdk/openai-compatible\",\n"
                  "      \"options\": {\"baseURL\": \"%s\", \"timeout\": false,\n"
                  "        \"apiKey\": \"{env:" KEY_VARIABLE "}\"},\n"
                  "      \"models\": {\"%s\": {\"tool_call\": true, \"reasoning\": true,\n"
                  "        \"limit\": {\"context\": %d, \"output\": %d}}}}}}",
                  m->model, m->model, m->openai_url.text, m->model, m->context, m->reply_tokens);
    if (opencode_has_service())
        buffer_puts(settings_add(s, SETTING_LAST_ARGUMENT, NULL), "--standalone");
}

/* Arguments win over aider's .env and YAML files, and AIDER_OPENAI_API_KEY over their OPENAI_API_KEY. */
static void describe_aider(const served_model *m, settings *s)
{
    buffer_printf(settings_add(s, SETTING_FILE, "metadata.json"),
                  "{\"openai/%s\": {\"litellm_provider\": \"openai\", \"mode\": \"chat\",\n"
                  "  \"max_input_tokens\": %d, \"max_output_tokens\": %d, \"max_tokens\": %d,\n"
                  "  \"input_cost_per_token\": 0, \"output_cost_per_token\": 0}}\n",
                  m->model, m->context, m->reply_tokens, m->reply_tokens);
    /* Its defaults for an unknown model are to rewrite whole files, with no map, at a temperature of 0. */
    buffer_printf(settings_add(s, SETTING_FILE, "settings.yml"),
                  "- name: \"openai/%s\"\n"
                  "  edit_format: diff\n"
                  "  use_repo_map: true\n"
                  "  use_temperature: false\n"
                  "  extra_params: {api_base: \"%s\", timeout: %d}\n",
                  m->model, m->openai_url.text, PATIENCE_SECONDS);
    settings_add(s, SETTING_KEY, "AIDER_OPENAI_API_KEY");
    buffer_printf(argument(s), "--model=openai/%s", m->model);
    buffer_printf(argument(s), "--weak-model=openai/%s", m->model);
    buffer_printf(argument(s), "--editor-model=openai/%s", m->model);
    buffer_printf(argument(s), "--model-metadata-file=%s/metadata.json", m->folder.text);
    buffer_printf(argument(s), "--model-settings-file=%s/settings.yml", m->folder.text);
    /* The map is near the top of the prompt, and would otherwise be ranked anew for each message. */
    buffer_puts(argument(s), "--map-refresh=files");
}

/* Hermes reads the context from the server. Its `custom` provider takes a key only from the user's
 * config.yaml. Its provider for LM Studio speaks the same protocol, and takes a key from the environment. */
static void describe_hermes(const served_model *m, settings *s)
{
    if (m->has_key) {
        buffer_puts(variable(s, "LM_BASE_URL"), m->openai_url.text);
        settings_add(s, SETTING_KEY, "LM_API_KEY");
    } else {
        buffer_puts(variable(s, "CUSTOM_BASE_URL"), m->openai_url.text);
        /* By this one a new installation knows that it has a provider. */
        buffer_puts(variable(s, "OPENAI_BASE_URL"), m->openai_url.text);
    }
    buffer_printf(preference(s, "HERMES_STREAM_STALE_TIMEOUT"), "%d", PATIENCE_SECONDS);
    buffer_printf(argument(s), "--provider=%s", m->has_key ? "lmstudio" : "custom");
    buffer_printf(argument(s), "--model=%s", m->model);
}

/* Crush keeps its own state in a file that overrides the user's configuration. CRUSH_GLOBAL_DATA puts ours in
 * that file's place. */
static void describe_crush(const served_model *m, settings *s)
{
    buffer_printf(
        settings_add(s, SETTING_FILE, "crush.json"),
        "{\"providers\": {\"lagoon\": {\"name\": \"Lagoon\", \"type\": \"openai-compat\",\n"
        "   \"base_url\": \"%s\", \"api_key\": \"$" KEY_VARIABLE "\",\n"
        "   \"models\": [{\"id\": \"%s\", \"name\": \"%s\",\n"
        "     \"context_window\": %d, \"default_max_tokens\": %d}]}},\n"
        " \"models\": {\"large\": {\"provider\": \"lagoon\", \"model\": \"%s\"},\n"
        "   \"small\": {\"provider\": \"lagoon\", \"model\": \"%s\"}},\n"
        " \"options\": {\"disable_default_providers\": true, \"disable_provider_auto_update\": true}}\n",
        m->openai_url.text, m->model, m->model, m->context, m->reply_tokens, m->model, m->model);
    settings_add(s, SETTING_KEY, KEY_VARIABLE);
    buffer_puts(variable(s, "CRUSH_GLOBAL_DATA"), m->folder.text);
}

/* With less context, Claude Code compacts in every turn until it gives up, and hermes refuses to start. */
const agent AGENTS[] = {
    {"claude", "curl -fsSL https://claude.ai/install.sh | bash", 49152, describe_claude},
    {"codex", "npm install -g @openai/codex", 0, describe_codex},
    {"opencode", "curl -fsSL https://opencode.ai/install | bash", 0, describe_opencode},
    {"aider", "python -m pip install aider-install && aider-install", 0, describe_aider},
    {"hermes", "curl -fsSL https://hermes-agent.nousresearch.com/install.sh | bash", 64000, describe_hermes},
    {"crush", "npm install -g @charmland/crush", 0, describe_crush},
    {0},
};
