/* hub.c - from a model's name to its files.
 *
 * It reads the environment as huggingface_hub does, and then tries the cache (snapshots.c). Failing that, it
 * asks the server what the repository has (listing.c), picks the model's files (choice.c) and fetches them
 * (download.c). */
#include "hub/hub.h"

#include "base/log.h"
#include "base/numbers.h"
#include "hub/download.h"
#include "hub/repository.h"
#include "hub/retry.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

static const char *const SHORT_NAMES[][2] = {{"xs", "poolside/Laguna-XS-2.1-GGUF"},
                                             {"s", "poolside/Laguna-S-2.1-GGUF"}};

/* An environment variable's value; NULL if it is unset or empty. */
static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}

/* Sets the name, the quant and the revision, and checks that they are safe in a path. */
static bool read_name(repository *r, error *err)
{
    r->quant = span_of(r->request->model);
    span name = span_take_until(&r->quant, ':');
    for (int i = 0; i < COUNT_OF(SHORT_NAMES); i++)
        if (name.size == strlen(SHORT_NAMES[i][0]) &&
            strncasecmp(name.data, SHORT_NAMES[i][0], name.size) == 0)
            name = span_of(SHORT_NAMES[i][1]);
    snprintf(r->name, sizeof r->name, "%.*s", (int)name.size, name.data);
    for (int i = 0; i < COUNT_OF(SHORT_NAMES); i++)
        r->has_usual_quant |= strcmp(r->name, SHORT_NAMES[i][1]) == 0;
    size_t owner = strspn(r->name, NAME_CHARACTERS);
    if (r->name[owner] != '/' || owner + 1 + strspn(r->name + owner + 1, NAME_CHARACTERS) != name.size ||
        !is_relative_path(span_of(r->name)) || owner + 1 == name.size)
        return fail(err, "'%.*s' is not xs, s or OWNER/NAME", SPAN_ARGS(name));
    r->revision = r->request->revision ? r->request->revision : "main";
    return is_relative_path(span_of(r->revision)) ||
           fail(err, "'%.100s' is not a commit, tag or branch", r->revision);
}

/* The request's token, or else $HF_TOKEN, or else the one that huggingface_hub has stored, if any. */
static void read_token(repository *r, const char *home)
{
    buffer token = {0};
    file_path stored = path_format("%s/token", home);
    if (r->request->token && r->request->token[0])
        buffer_puts(&token, r->request->token);
    else if (variable("HF_TOKEN"))
        buffer_puts(&token, variable("HF_TOKEN"));
    else
        buffer_read_file(&token, variable("HF_TOKEN_PATH") ? variable("HF_TOKEN_PATH") : stored.text, MIB,
                         &(error){0});
    buffer_add(&r->token, span_trim(span_skip_bom(buffer_span(&token))));
    buffer_free(&token);
}

/* Sets where the repository is in the cache and on the network, and the token for it. */
static bool locate(repository *r, error *err)
{
    file_path home =
        variable("HF_HOME") ? path_format("%s", variable("HF_HOME")) : path_in_user_cache("huggingface");
    const char *chosen =
        variable("HF_HUB_CACHE") ? variable("HF_HUB_CACHE") : variable("HUGGINGFACE_HUB_CACHE");
    file_path cache = chosen ? path_format("%s", chosen) : path_format("%s/hub", home.text);
    int owner = (int)strcspn(r->name, "/");
    r->folder = path_format("%s/models--%.*s--%s", cache.text, owner, r->name, r->name + owner + 1);
    r->locks = path_format("%s/.locks/models--%.*s--%s", cache.text, owner, r->name, r->name + owner + 1);
    r->endpoint = span_of(variable("HF_ENDPOINT") ? variable("HF_ENDPOINT") : "https://huggingface.co");
    if (span_ends_with(r->endpoint, span_of("/")))
        r->endpoint.size--;
    read_token(r, home.text);
    return chosen || home.text[0] || fail(err, "neither HF_HOME nor HOME is set");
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

/* Links snapshots/COMMIT/FILE to its blob. The link is relative, so it climbs out of each folder in the
 * file's name too. */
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
    return snapshots_record(r, err);
}

/* Sets the commit and the files, from the cache or by downloading them. */
static bool obtain(repository *r, bool refresh, error *err)
{
    const char *off = variable("HF_HUB_OFFLINE"); /* true as 1, true, yes or on */
    bool offline = r->request->offline || (off && (strchr("1tTyY", off[0]) || strcasecmp(off, "on") == 0));
    if ((offline || !refresh) && snapshots_find(r, FIND_CERTAIN, err))
        return true;
    if (offline)
        return snapshots_find(r, FIND_LIKELIEST, err) || fail(err, "%s, and this is offline", err->message);
    web_reply last;
    if (listing_fetch(r, false, &last, err))
        return fetch_all(r, err);
    if (last.status != 0 && !last.is_transient) /* the server has answered, and will not change its mind */
        return false;
    /* The server is out of reach. It is waited for only if the cache has nothing that will do. */
    if (snapshots_find(r, FIND_CERTAIN, &(error){0}) || snapshots_find(r, FIND_LIKELIEST, &(error){0})) {
        log_warning("using what is downloaded, since %s", err->message);
        return true;
    }
    return retry_after_waiting(&(retries){0}, &last, err) && listing_fetch(r, true, &last, err) &&
           fetch_all(r, err);
}

bool hub_get(const hub_request *asked, bool refresh, file_path *out, error *err)
{
    repository r = {asked};
    bool ok = read_name(&r, err) && locate(&r, err) &&
              (obtain(&r, refresh, err) || fail(err, "%s: %s", r.name, err->message));
    if (ok)
        *out = snapshot_path(&r, BUFFER_ITEMS(&r.files, hub_file)->name);
    buffer_free(&r.token);
    buffer_free(&r.files);
    buffer_free(&r.listing);
    return ok;
}
