/* launch.c - the `launch` command: from the server's description of itself to the agent's process. */
#include "cli/launch/launch.h"

#include "base/digest.h"
#include "base/log.h"
#include "base/numbers.h"
#include "base/shortage.h"
#include "cli/commands.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define DEFAULT_URL "http://127.0.0.1:8080"
#define NO_KEY "no-key" /* agents want one all the same */
#define MOST_REPLY_TOKENS 32000
#define MOST_LOADING_SECONDS 1800

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define NAME_CHARACTERS ALPHANUMERIC "._-+:/"
#define URL_CHARACTERS NAME_CHARACTERS "[]%~"
#define SHELL_CHARACTERS NAME_CHARACTERS "=,"

static bool has_only(const char *text, const char *characters)
{
    return text[strspn(text, characters)] == 0;
}

static const agent *find_agent(const char *name, error *err)
{
    buffer names = {0};
    const agent *a = AGENTS;
    for (; a->name && (!name || strcmp(a->name, name) != 0); a++) {
        if (a != AGENTS)
            buffer_puts(&names, a[1].name ? ", " : " or ");
        buffer_puts(&names, a->name);
    }
    if (!a->name)
        error_set(err, "name an agent: %s", buffer_span(&names).data);
    buffer_free(&names);
    return a->name ? a : NULL;
}

/* Proxies. */

/* The URL's host if it is this machine, and else empty. */
static span loopback_host(const char *url)
{
    static const char *const HOSTS[] = {"127.0.0.1", "localhost", "0.0.0.0"};
    const char *host = strstr(url, "://");
    host = host ? host + 3 : url;
    span name = {host, strcspn(host, ":/")};
    for (int i = 0; i < COUNT_OF(HOSTS); i++)
        if (span_is(name, HOSTS[i]))
            return name;
    return span_of(strncmp(host, "[::1]", 5) == 0 ? "::1" : "");
}

static bool has_proxy(void)
{
    static const char *const NAMES[] = {"http_proxy", "https_proxy", "all_proxy",
                                        "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"};
    bool found = false;
    for (int i = 0; i < COUNT_OF(NAMES); i++)
        found |= getenv(NAMES[i]) != NULL;
    return found;
}

/* A proxy cannot reach a server on this machine, and should not be sent its key and prompts. Programs differ
 * in which spelling of the list of exceptions they prefer, so both get the host. */
static bool bypass_proxy(const char *url, settings *all, error *err)
{
    static const char *const NAMES[] = {"no_proxy", "NO_PROXY"};
    span host = loopback_host(url);
    if (!host.size || !has_proxy())
        return true;
    buffer *lists[2];
    for (int i = 0; i < 2; i++) {
        const char *users = getenv(NAMES[i]);
        users = users && users[0] ? users : getenv(NAMES[1 - i]);
        lists[i] = settings_add(all, SETTING_VARIABLE, NAMES[i]);
        buffer_puts(lists[i], users ? users : "");
        if (!span_is(buffer_span(lists[i]), "*")) /* which means all hosts only when it stands alone */
            buffer_printf(lists[i], "%s%.*s", lists[i]->size ? "," : "", (int)host.size, host.data);
    }
    return setenv(NAMES[0], buffer_span(lists[0]).data, 1) == 0 || /* for our own request */
           fail(err, "cannot set %s: %s", NAMES[0], strerror(errno));
}

/* Asking the server. */

/* Lagoon answers to any name, so an odd one can be made plain. Without an alias the name is the file's path,
 * of which only the last part is kept: agents would show it in full, and search it for the names of
 * other models. */
static void set_name(served_model *m, const char *name)
{
    const char *last_slash = strrchr(name, '/');
    if (name[0] == '/' && last_slash[1])
        name = last_slash + 1;
    snprintf(m->model, sizeof m->model, "%s", name);
    for (char *c = m->model; *c; c++)
        if (!strchr(NAME_CHARACTERS, *c))
            *c = '_';
}

/* Takes the model named `wanted`, or else the first, from the reply of /v1/models. */
static bool read_model(json_object *list, const char *wanted, served_model *m, error *err)
{
    json_object *entry, *data = json_get(list, "data");
    for (size_t i = 0; (entry = json_at(data, i)); i++)
        if (!wanted || span_is(json_text(json_get(entry, "id")), wanted))
            break;
    span name = json_text(json_get(entry, "id"));
    if (!name.size)
        return fail(err, "%s lists no model%s%s", m->url.text, wanted ? " named " : "", wanted ? wanted : "");
    set_name(m, name.data);
    m->context = max_int(json_object_get_int(json_get(json_get(entry, "meta"), "n_ctx")),
                         json_object_get_int(json_get(entry, "context_length")));
    m->reply_tokens = min_int(m->context / 4, MOST_REPLY_TOKENS);
    return m->reply_tokens > 0 || fail(err, "%s does not give the context of %s", m->url.text, m->model);
}

/* A server that is loading its weights answers 503. */
static bool get_models(const endpoint *server, json_object **list, long *status, error *err)
{
    for (int seconds = 0; !client_get(server, "/v1/models", list, status, err); seconds++) {
        if (*status != 503 || seconds == MOST_LOADING_SECONDS)
            return false;
        if (seconds == 0)
            log_info("waiting for %s to be ready", server->url);
        sleep(1);
    }
    return true;
}

static bool ask_server(const endpoint *server, served_model *m, error *err)
{
    if (!has_only(server->url, URL_CHARACTERS))
        return fail(err, "--url takes a plain URL, such as " DEFAULT_URL);
    m->url = client_url(server, "");
    m->openai_url = client_url(server, "/v1");
    json_object *list;
    long status;
    bool ok = get_models(server, &list, &status, err);
    if (!ok && status == 0)
        return fail(err, "%s; start `lagoon serve`, or name the server with --url", err->message);
    if (!ok && status == 401)
        return fail(err, "%s wants %s key; give it in " KEY_VARIABLE " or with --api-key", m->url.text,
                    server->key ? "another" : "a");
    ok = ok && read_model(list, server->model, m, err);
    json_object_put(list);
    return ok;
}

/* Files. */

/* Agents that run at once against different servers must not share files. */
static bool choose_folder(const agent *a, served_model *m, error *err)
{
    digest id = digest_text(digest_text((digest){0}, span_of(m->url.text)), span_of(m->model));
    m->folder = path_in_user_cache(path_format("lagoon/agents/%s-%.8s", a->name, digest_hex(id).text).text);
    return m->folder.text[0] || fail(err, "there is no folder for the agent's settings; set HOME");
}

static bool write_files(const settings *all, const char *folder, error *err)
{
    for (const setting *s = all->items; s < all->items + all->count; s++) {
        if (s->kind != SETTING_FILE)
            continue;
        new_file f;
        if (!folder_create(folder, 0700, err) ||
            !new_file_open(&f, path_format("%s/%s", folder, s->name).text, 0600, err))
            return false;
        bool written = new_file_write(&f, s->value.data, s->value.size, err);
        if (!new_file_finish(&f, written, err))
            return false;
    }
    return true;
}

/* Printing. */

/* Quotes it for a POSIX shell, if it needs that. */
static void print_word(const char *word)
{
    if (word[0] && has_only(word, SHELL_CHARACTERS)) {
        fputs(word, stdout);
        return;
    }
    putchar('\'');
    for (; *word; word++)
        if (*word == '\'')
            fputs("'\\''", stdout);
        else
            putchar(*word);
    putchar('\'');
}

static void print_files(const settings *all)
{
    for (const setting *s = all->items; s < all->items + all->count; s++) {
        if (s->kind != SETTING_FILE)
            continue;
        printf("# %s:\n", s->name);
        for (span text = buffer_span(&s->value); text.size;) {
            span line = span_take_until(&text, '\n');
            printf("#   %.*s\n", (int)line.size, line.data);
        }
    }
}

static bool is_removal(const setting *s)
{
    return s->kind == SETTING_VARIABLE && !s->value.size;
}

/* Whether it sets a variable to its own value. The key is not one of these. */
static bool gives_value(const setting *s)
{
    return (s->kind == SETTING_VARIABLE && s->value.size) || (s->kind == SETTING_DEFAULT && !getenv(s->name));
}

static void print_command(const settings *all, bool has_key, char *const *command)
{
    const setting *end = all->items + all->count;
    print_files(all);
    printf("env");
    for (const setting *s = all->items; s < end; s++)
        if (is_removal(s))
            printf(" \\\n  -u %s", s->name);
    for (const setting *s = all->items; s < end; s++) {
        if (s->kind == SETTING_KEY) {
            printf(" \\\n  %s=%s", s->name, has_key ? "\"${" KEY_VARIABLE ":?}\"" : NO_KEY);
        } else if (gives_value(s)) {
            printf(" \\\n  %s=", s->name);
            print_word(s->value.data);
        }
    }
    for (; *command; command++) {
        printf(" \\\n  ");
        print_word(*command);
    }
    printf("\n");
}

/* Starting. */

static void list_arguments(const settings *all, setting_kind kind, buffer *out)
{
    for (const setting *s = all->items; s < all->items + all->count; s++)
        if (s->kind == kind)
            buffer_append(out, &s->value.data, sizeof(char *));
}

/* Appends the agent's command to `out`, as an array of borrowed words that ends with NULL. `users` has the
 * user's own arguments, and may be NULL. */
static void list_command(const agent *a, const settings *all, char *const *users, buffer *out)
{
    buffer_append(out, &a->name, sizeof(char *));
    list_arguments(all, SETTING_ARGUMENT, out);
    for (; users && *users && strcmp(*users, "--") != 0; users++)
        buffer_append(out, users, sizeof(char *));
    list_arguments(all, SETTING_LAST_ARGUMENT, out);
    for (; users && *users; users++)
        buffer_append(out, users, sizeof(char *));
    buffer_append(out, &(char *){NULL}, sizeof(char *));
}

/* The agent takes over this process, with its terminal, signals and exit status. Returns only on failure. */
static bool start(const agent *a, const settings *all, const char *key, char *const *command, error *err)
{
    for (const setting *s = all->items; s < all->items + all->count; s++) {
        int status = 0;
        if (s->kind == SETTING_KEY)
            status = setenv(s->name, key, 1);
        else if (gives_value(s))
            status = setenv(s->name, s->value.data, 1);
        else if (is_removal(s))
            status = unsetenv(s->name);
        if (status != 0)
            return fail(err, "cannot set %s: %s", s->name, strerror(errno));
    }
    signal(SIGXFSZ, SIG_DFL); /* main ignores it, which the agent would inherit */
    execvp(a->name, command);
    if (errno == ENOENT)
        return fail(err, "%s is not on the PATH. To install it: %s", a->name, a->install);
    return fail(err, "cannot start %s: %s", a->name, strerror(errno));
}

static bool prepare(const agent *a, const endpoint *server, settings *all, error *err)
{
    served_model m = {.has_key = server->key != NULL};
    if (!bypass_proxy(server->url, all, err) || !ask_server(server, &m, err) || !choose_folder(a, &m, err))
        return false;
    if (m.context < a->least_context)
        return fail(err, "%s needs a context of %d tokens, and the server has %d; start it with -c %d",
                    a->name, a->least_context, m.context, a->least_context);
    a->describe(&m, all);
    return no_shortage(err) && write_files(all, m.folder.text, err);
}

bool launch_main(const launch_options *o, error *err)
{
    endpoint server = o->remote;
    server.url = server.url ? server.url : DEFAULT_URL;
    server.key = server.key ? server.key : getenv(KEY_VARIABLE);
    if (server.key && (!server.key[0] || strcmp(server.key, NO_KEY) == 0))
        server.key = NULL;
    const agent *a = find_agent(o->agent, err);
    if (!a)
        return false;

    settings all = {0};
    buffer command = {0};
    bool ok = prepare(a, &server, &all, err);
    list_command(a, &all, o->arguments, &command);
    ok = ok && no_shortage(err);
    if (ok && o->print)
        print_command(&all, server.key != NULL, BUFFER_ITEMS(&command, char *));
    else if (ok)
        ok = start(a, &all, server.key ? server.key : NO_KEY, BUFFER_ITEMS(&command, char *), err);
    for (int i = 0; i < all.count; i++)
        buffer_free(&all.items[i].value);
    buffer_free(&command);
    return ok;
}
