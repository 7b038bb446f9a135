/* The cache is CACHE/models--OWNER--NAME, with blobs/HASH, snapshots/COMMIT/FILE linked to those, and
 * refs/REVISION naming a commit. Every name that the server gives is checked before it becomes part of a
 * path. */
#include "hub/hub.h"

#include "base/log.h"
#include "base/numbers.h"
#include "chat/json.h"
#include "hub/download.h"
#include "hub/web.h"

#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#define COMMIT_DIGITS 40
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

static const char *const SHORT_NAMES[][2] = {{"xs", "poolside/Laguna-XS-2.1-GGUF"},
                                             {"s", "poolside/Laguna-S-2.1-GGUF"}};

typedef struct {
    const hub_request *request;
    char name[200], commit[COMMIT_DIGITS + 1];
    span quant, endpoint;
    const char *revision;
    buffer token, files;
    file_path folder, locks;
} repository;

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}

static bool is_hex(span text, size_t digits)
{
    return text.size == digits && strspn(text.data, "0123456789abcdef") >= digits;
}

static bool is_relative_path(span path)
{
    bool ok = path.size > 0 && path.size < LONGEST_NAME && strlen(path.data) == path.size;
    while (ok && path.size) {
        span part = span_take_until(&path, '/');
        ok = part.size && !span_is(part, "..") && !span_is(part, ".");
    }
    return ok;
}

static bool locate(repository *r, error *err)
{
    r->quant = span_of(r->request->model);
    span name = span_take_until(&r->quant, ':');
    for (int i = 0; i < COUNT_OF(SHORT_NAMES); i++)
        if (name.size == strlen(SHORT_NAMES[i][0]) &&
            strncasecmp(name.data, SHORT_NAMES[i][0], name.size) == 0)
            name = span_of(SHORT_NAMES[i][1]);
    snprintf(r->name, sizeof r->name, "%.*s", (int)name.size, name.data);
    size_t owner = strspn(r->name, NAME_CHARACTERS);
    if (r->name[owner] != '/' || owner + 1 + strspn(r->name + owner + 1, NAME_CHARACTERS) != name.size ||
        !is_relative_path(span_of(r->name)) || owner + 1 == name.size)
        return fail(err, "'%.*s' is not xs, s or OWNER/NAME", SPAN_ARGS(name));
    r->revision = r->request->revision ? r->request->revision : "main";
    if (!is_relative_path(span_of(r->revision)))
        return fail(err, "'%.100s' is not a commit, tag or branch", r->revision);
    file_path home =
        variable("HF_HOME") ? path_format("%s", variable("HF_HOME")) : path_in_user_cache("huggingface");
    const char *chosen =
        variable("HF_HUB_CACHE") ? variable("HF_HUB_CACHE") : variable("HUGGINGFACE_HUB_CACHE");
    file_path cache = chosen ? path_format("%s", chosen) : path_format("%s/hub", home.text);
    r->folder = path_format("%s/models--%.*s--%s", cache.text, (int)owner, r->name, r->name + owner + 1);
    r->locks =
        path_format("%s/.locks/models--%.*s--%s", cache.text, (int)owner, r->name, r->name + owner + 1);
    r->endpoint = span_of(variable("HF_ENDPOINT") ? variable("HF_ENDPOINT") : "https://huggingface.co");
    r->endpoint.size -= span_ends_with(r->endpoint, span_of("/"));
    buffer token = {0};
    if (variable("HF_TOKEN"))
        buffer_puts(&token, variable("HF_TOKEN"));
    else
        buffer_read_file(&token,
                         variable("HF_TOKEN_PATH") ? variable("HF_TOKEN_PATH")
                                                   : path_format("%s/token", home.text).text,
                         MIB, &(error){0});
    buffer_add(&r->token, span_trim(span_skip_bom(buffer_span(&token))));
    buffer_free(&token);
    return chosen || home.text[0] || fail(err, "neither HF_HOME nor HOME is set");
}

static file_path snapshot_path(const repository *r, const char *name)
{
    return path_format("%s/snapshots/%s/%s", r->folder.text, r->commit, name);
}

static void add_file(repository *r, span name, span blob, size_t bytes)
{
    hub_file f = {.bytes = bytes};
    memcpy(f.name, name.data, name.size);
    memcpy(f.blob, blob.data, blob.size);
    buffer_append(&r->files, &f, sizeof f);
}

static void list_folder(repository *r, const char *inner, int depth)
{
    DIR *folder = opendir(snapshot_path(r, inner).text);
    if (!folder)
        return;
    for (const struct dirent *d; (d = readdir(folder));) {
        file_path name = path_format("%s%s", inner, d->d_name);
        if (!is_relative_path(span_of(name.text)) || access(snapshot_path(r, name.text).text, R_OK) != 0)
            continue;
        add_file(r, span_of(name.text), span_of(""), 0);
        if (depth > 0)
            list_folder(r, path_format("%s/", name.text).text, depth - 1);
    }
    closedir(folder);
}

static bool find_in_cache(repository *r, error *err)
{
    buffer named = {0};
    if (!buffer_read_file(&named, path_format("%s/refs/%s", r->folder.text, r->revision).text, MIB, err))
        buffer_puts(&named, r->revision);
    span commit = span_trim(buffer_span(&named));
    bool known = is_hex(commit, COMMIT_DIGITS);
    snprintf(r->commit, sizeof r->commit, "%s", known ? commit.data : "");
    buffer_free(&named);
    buffer_truncate(&r->files, 0);
    if (known)
        list_folder(r, "", 3);
    return (r->files.size || fail(err, "nothing of it is downloaded")) &&
           choose_files(&r->files, r->quant, r->request->file, err);
}

static bool read_listing(repository *r, json_object *files, error *err)
{
    buffer_truncate(&r->files, 0);
    for (size_t i = 0; i < json_length(files); i++) {
        json_object *f = json_at(files, i), *large = json_get(f, "lfs");
        span name = json_text(json_get(f, "path")), blob = json_text(json_get(large ? large : f, "oid"));
        int64_t bytes = json_object_get_int64(json_get(f, "size"));
        if (span_is(json_text(json_get(f, "type")), "file") && is_relative_path(name) &&
            is_hex(blob, large ? 64 : COMMIT_DIGITS) && bytes >= 0)
            add_file(r, name, blob, (size_t)bytes);
    }
    return choose_files(&r->files, r->quant, r->request->file, err);
}

static bool call_api(const repository *r, const char *route, const char *revision, json_object **out,
                     long *status, error *err)
{
    buffer url = {0}, body = {0};
    buffer_printf(&url, "%.*s/api/models/%s/%s/", (int)r->endpoint.size, r->endpoint.data, r->name, route);
    web_add_path(&url, span_of(revision), false);
    buffer_puts(&url, strcmp(route, "tree") == 0 ? "?recursive=true" : "");
    bool ok = web_fetch((web_request){buffer_span(&url).data, r->token.data, .silence_seconds = 30}, &body,
                        status, err) &&
              json_parse(buffer_span(&body), out, err);
    if (*status == 401 || *status == 403 || *status == 404)
        error_set(err, "revision '%s' is not there, or needs an HF_TOKEN that has access (HTTP %ld)",
                  revision, *status);
    buffer_free(&url);
    buffer_free(&body);
    return ok;
}

/* Only the listing's first page is read, which has a thousand entries. */
static bool ask_server(repository *r, long *status, error *err)
{
    json_object *about = NULL, *files = NULL;
    bool ok = call_api(r, "revision", r->revision, &about, status, err) &&
              (is_hex(json_text(json_get(about, "sha")), COMMIT_DIGITS) ||
               fail(err, "the server's reply names no commit"));
    if (ok)
        memcpy(r->commit, json_text(json_get(about, "sha")).data, COMMIT_DIGITS);
    ok = ok && call_api(r, "tree", r->commit, &files, status, err) && read_listing(r, files, err);
    json_object_put(about);
    json_object_put(files);
    return ok;
}

static file_path blob_path(const repository *r, const hub_file *f)
{
    return path_format("%s/blobs/%s", r->folder.text, f->blob);
}

static bool create_parent(const char *path, error *err)
{
    file_path copy = path_format("%s", path);
    return folder_create(dirname(copy.text), 0777, err);
}

static bool link_snapshot(const repository *r, const hub_file *f, error *err)
{
    file_path place = snapshot_path(r, f->name);
    buffer target = {0};
    for (const char *c = f->name; *c; c++)
        buffer_puts(&target, *c == '/' ? "../" : "");
    buffer_printf(&target, "../../blobs/%s", f->blob);
    bool ok = create_parent(place.text, err) &&
              (symlink(buffer_span(&target).data, place.text) == 0 || errno == EEXIST ||
               fail(err, "%s: %s", place.text, strerror(errno)));
    buffer_free(&target);
    return ok;
}

static bool fetch_file(const repository *r, const hub_file *f, error *err)
{
    buffer url = {0};
    file_path path = blob_path(r, f), lock = path_format("%s/%s.lock", r->locks.text, f->blob);
    buffer_printf(&url, "%.*s/%s/resolve/%s/", (int)r->endpoint.size, r->endpoint.data, r->name, r->commit);
    web_add_path(&url, span_of(f->name), true);
    bool ok =
        download_run(&(download){buffer_span(&url).data, r->token.data, path.text, lock.text, f}, err) &&
        link_snapshot(r, f, err);
    buffer_free(&url);
    return ok;
}

/* The revision moves on only when all is there, so that the older files stay in use until then. */
static bool fetch_all(const repository *r, error *err)
{
    const hub_file *all = BUFFER_ITEMS(&r->files, hub_file);
    int count = BUFFER_COUNT(&r->files, hub_file);
    size_t missing = 0;
    if (!folder_create(path_format("%s/blobs", r->folder.text).text, 0777, err) ||
        !folder_create(r->locks.text, 0777, err))
        return false;
    for (int i = 0; i < count; i++)
        missing += download_missing(blob_path(r, &all[i]).text, all[i].bytes);
    size_t room = folder_free_bytes(r->folder.text);
    if (missing > room)
        return fail(
            err,
            "it needs %.1f GiB more, and the disk of %s has %.1f GiB free; HF_HUB_CACHE names another folder",
            in_gib(missing), r->folder.text, in_gib(room));
    for (int i = 0; i < count; i++)
        if (!fetch_file(r, &all[i], err))
            return false;
    new_file named;
    file_path reference = path_format("%s/refs/%s", r->folder.text, r->revision);
    return strcmp(r->revision, r->commit) == 0 ||
           (create_parent(reference.text, err) && new_file_open(&named, reference.text, 0666, err) &&
            new_file_finish(&named, new_file_write(&named, r->commit, COMMIT_DIGITS, err), err));
}

static bool obtain(repository *r, bool refresh, error *err)
{
    const char *off = variable("HF_HUB_OFFLINE");
    bool offline =
        r->request->offline || (off && strchr("1tTyY", off[0])) || (off && strcasecmp(off, "on") == 0);
    long status;
    if ((offline || !refresh) && find_in_cache(r, err))
        return true;
    if (offline)
        return fail(err, "%s, and this is offline", err->message);
    if (ask_server(r, &status, err))
        return fetch_all(r, err);
    if ((status != 0 && status < 500) || !find_in_cache(r, &(error){0}))
        return false;
    log_warning("using what is downloaded, since %s", err->message);
    return true;
}

bool hub_get(const hub_request *asked, bool refresh, file_path *out, error *err)
{
    repository r = {asked};
    bool ok = locate(&r, err) && (obtain(&r, refresh, err) || fail(err, "%s: %s", r.name, err->message));
    if (ok)
        *out = snapshot_path(&r, BUFFER_ITEMS(&r.files, hub_file)->name);
    buffer_free(&r.token);
    buffer_free(&r.files);
    return ok;
}
