/* cache.c - `lagoon cache`: lists or empties the prompt cache's folder. Servers may be using it meanwhile. */
#include "base/numbers.h"
#include "cache/folder.h"
#include "cli/commands.h"

#include <time.h>

static void describe(json_object *entry, const char *root, const folder_model *m)
{
    buffer about = {0};
    buffer_read_file(&about, path_format("%s/%s/" FOLDER_ABOUT, root, m->name.text).text, MIB, &(error){0});
    json_put_string(entry, "id", m->name.text);
    json_put_text(entry, "model", span_trim(buffer_span(&about)));
    json_put_integer(entry, "entries", (int64_t)m->entries);
    json_put_integer(entry, "bytes", (int64_t)m->bytes);
    json_put_integer(entry, "last_used", m->newest);
    buffer_free(&about);
}

static void print_row(json_object *entry)
{
    char when[32] = "";
    struct tm local;
    error line; /* error_set replaces control characters, which a model's name could hold */
    time_t used = json_object_get_int64(json_get(entry, "last_used"));
    if (localtime_r(&used, &local))
        strftime(when, sizeof when, "%F %R", &local);
    error_set(&line, "%10.1f %8d  %-16s  %s", json_object_get_double(json_get(entry, "bytes")) / MIB,
              json_object_get_int(json_get(entry, "entries")), when,
              json_text(json_get(entry, "model")).data);
    puts(line.message);
}

static void list(const char *root, bool as_json)
{
    buffer models = {0};
    size_t total = 0;
    json_object *all = json_new_object();
    json_put_string(all, "folder", root);
    json_object *entries = json_put_array(all, "models");
    folder_list(root, &models);
    for (int i = 0; i < BUFFER_COUNT(&models, folder_model); i++) {
        describe(json_push_object(entries), root, &BUFFER_ITEMS(&models, folder_model)[i]);
        total += BUFFER_ITEMS(&models, folder_model)[i].bytes;
    }
    json_put_integer(all, "bytes", (int64_t)total);
    buffer_free(&models);
    if (as_json) {
        print_json_and_free(all);
        return;
    }
    printf("%s holds %.1f MiB\n", root, (double)total / MIB);
    if (json_length(entries))
        printf("\n%10s %8s  %-16s  %s\n", "MiB", "entries", "last used", "model");
    for (size_t i = 0; i < json_length(entries); i++)
        print_row(json_at(entries, i));
    json_object_put(all);
}

bool cache_main(const cache_command_options *o, error *err)
{
    file_path root = folder_root(o->folder);
    span action = span_of(o->action ? o->action : "list");
    if (!span_is(action, "list") && !span_is(action, "clear"))
        return fail(err, "the cache can 'list' or 'clear', not '%.*s'", SPAN_ARGS(action));
    if (!root.text[0])
        return fail(err, "neither XDG_CACHE_HOME nor HOME is set; name the folder with --cache-dir");
    if (span_is(action, "clear") && !folder_clear(root.text))
        return fail(err, "%s: some entries cannot be removed", root.text);
    list(root.text, o->json);
    return true;
}
