/* record.c - what every record starts with, and its file. A file is written whole and then renamed into
 * place. */
#include "measure/record.h"

#include "base/files.h"
#include "base/machine.h"
#include "base/numbers.h"
#include "base/output.h"
#include "base/shortage.h"
#include "gguf/gguf.h"
#include "hub/sha256.h"

#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#define RECORD_FORMAT "lagoon-record"
#define LARGEST_JSON (512 * MIB)

static void describe_hardware(json_object *hardware)
{
    struct utsname system;
    buffer processors = {0};
    buffer_read_file(&processors, "/proc/cpuinfo", 16 * MIB, &(error){0});
    const char *line = strstr(buffer_span(&processors).data, "model name");
    span rest = span_of(line ? line : ""), name = span_take_until(&rest, '\n');
    span_take_until(&name, ':');
    json_put_text(hardware, "cpu", span_trim(name));
    json_put_integer(hardware, "cores", machine_cores());
    json_put_integer(
        hardware, "memory_gib",
        (int64_t)(in_gib((size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE)) + 0.5));
    if (uname(&system) == 0)
        json_put_string(hardware, "architecture", system.machine);
    buffer_free(&processors);
}

/* Whether the option's value is a secret. As for the command line's parser, _ can stand for - in a name. */
static bool takes_secret(span name)
{
    return word_index("--api-key --api_key -hft --hf-token --hf_token", " ", name) >= 0;
}

json_object *record_url(span url)
{
    const char *scheme_end = memmem(url.data, url.size, "://", 3);
    const char *host = scheme_end ? scheme_end + 3 : url.data, *end = url.data + url.size;
    const char *at = memrchr(host, '@', (size_t)(end - host));
    buffer safe = {0};
    buffer_append(&safe, url.data, (size_t)(host - url.data));
    host = at ? at + 1 : host;
    buffer_append(&safe, host, (size_t)(end - host));
    json_object *text = json_new_text(buffer_span(&safe));
    buffer_free(&safe);
    return text;
}

static void put_options(json_object *words, char *const *arguments)
{
    span previous = span_of("");
    for (char *const *word = arguments; *word; word++) {
        span value = span_of(*word), name = span_take_until(&value, '=');
        if (takes_secret(previous) || (takes_secret(name) && value.size)) {
            json_push(words, json_new_text(span_of("(key)")));
        } else if (span_is(previous, "--url")) {
            json_push(words, record_url(span_of(*word)));
        } else if (span_is(name, "--url") && value.size) {
            json_push(words, json_new_text(name));
            json_push(words, record_url(value));
        } else {
            json_push(words, json_new_text(span_of(*word)));
        }
        previous = span_of(*word);
    }
}

json_object *record_new(const char *kind, char *const *arguments)
{
    char date[32] = "";
    struct tm now;
    if (gmtime_r(&(time_t){time(NULL)}, &now))
        strftime(date, sizeof date, "%FT%TZ", &now);
    json_object *record = json_new_object();
    json_put_string(record, "format", RECORD_FORMAT);
    json_put_integer(record, "version", RECORD_VERSION);
    json_put_string(record, "kind", kind);
    json_put_string(record, "date", date);
    json_put_string(record, "lagoon_version", LAGOON_VERSION);
    json_put_string(record, "lagoon_commit", LAGOON_COMMIT);
    put_options(json_put_array(record, "options"), arguments);
    describe_hardware(json_put_object(record, "hardware"));
    json_put_array(record, "weights");
    return record;
}

bool record_add_weights(json_object *record, const char *path, error *err)
{
    gguf *file = gguf_open(path, err);
    bool ok = file != NULL;
    for (int i = 0; ok && i < file->shard_count; i++) {
        sha256_text sum = {""};
        json_object *entry = json_push_object(json_get(record, "weights"));
        ok = sha256_of_file(file->shards[i].path, &sum, err);
        json_put_string(entry, "path", file->shards[i].path);
        json_put_string(entry, "sha256", sum.text);
    }
    gguf_close(file);
    return ok;
}

bool record_check_path(const char *path, error *err)
{
    if (span_ends_with(span_of(path), span_of(".gguf")))
        return fail(err, "%s: that is a name for a model, and not for results", path);
    return output_check(path, err);
}

bool record_save(json_object *record, const char *path, error *err)
{
    new_file out;
    const char *text = json_object_to_json_string_ext(
        record, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE);
    return (text || out_of_memory(err)) && new_file_open(&out, path, 0666, err) &&
           new_file_finish(
               &out, new_file_write(&out, text, strlen(text), err) && new_file_write(&out, "\n", 1, err),
               err);
}

bool json_load(const char *path, json_object **out, error *err)
{
    buffer text = {0};
    *out = NULL;
    bool ok =
        buffer_read_file(&text, path, LARGEST_JSON, err) &&
        (json_parse(span_skip_bom(buffer_span(&text)), out, err) || fail(err, "%s: %s", path, err->message));
    buffer_free(&text);
    return ok;
}

bool record_load(const char *path, json_object **out, error *err)
{
    if (!json_load(path, out, err))
        return false;
    if (!span_is(json_text(json_get(*out, "format")), RECORD_FORMAT))
        return fail(err, "%s: not a record; `bench` and `eval` write one with --out", path);
    return json_object_get_int(json_get(*out, "version")) == RECORD_VERSION ||
           fail(err, "%s: written by a later release", path);
}
