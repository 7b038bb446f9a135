/* snapshots.c - finding a model among what is downloaded. It fills in hub_get's repository.
 *
 * A snapshot here is Hugging Face's: the folder of one commit's files, and nothing of the prompt cache's.
 *
 * Which file a name means depends on what else the repository has: Q4_K_M is UD-Q4_K_M only if there is no
 * plain one, and no quant at all is the lone model only if there is no other. So the choice cannot be made
 * among the downloaded files. Each download notes its commit's whole listing, and which revisions have led to
 * that commit, in .lagoon/COMMIT.json:
 *
 *     {"format": "lagoon-listing", "version": 1, "revisions": ["main"], "files": ["a.gguf", ...]}
 *
 * Other tools' downloads have no such note. */
#include "base/json.h"
#include "base/log.h"
#include "base/numbers.h"
#include "hub/repository.h"

#include <dirent.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

#define NOTE_FORMAT "lagoon-listing"
#define NOTE_VERSION 1
#define DEEPEST_FOLDER 3

static file_path note_path(const repository *r)
{
    return path_format("%s/.lagoon/%s.json", r->folder.text, r->commit);
}

static file_path reference_path(const repository *r)
{
    return path_format("%s/refs/%s", r->folder.text, r->revision);
}

/* The note of r->commit, which the caller owns; NULL if it has none that we can read. */
static json_object *read_note(const repository *r)
{
    buffer text = {0};
    json_object *note = NULL;
    error ignored;
    bool ok = buffer_read_file(&text, note_path(r).text, 64 * MIB, &ignored) &&
              json_parse(buffer_span(&text), &note, &ignored) &&
              span_is(json_text(json_get(note, "format")), NOTE_FORMAT) &&
              json_object_get_int(json_get(note, "version")) == NOTE_VERSION;
    buffer_free(&text);
    if (!ok)
        json_object_put(note);
    return ok ? note : NULL;
}

static bool has_revision(json_object *note, const char *revision)
{
    for (size_t i = 0; i < json_length(json_get(note, "revisions")); i++)
        if (span_is(json_text(json_at(json_get(note, "revisions"), i)), revision))
            return true;
    return false;
}

/* Adds to r->files all that can be read in a folder of the snapshot, and `depth` levels below it. `inner` is
 * empty, or ends with a slash. */
static void list_folder(repository *r, const char *inner, int depth)
{
    DIR *folder = opendir(snapshot_path(r, inner).text);
    if (!folder)
        return;
    for (const struct dirent *d; (d = readdir(folder));) {
        file_path name = path_format("%s%s", inner, d->d_name);
        if (!is_relative_path(span_of(name.text)) || access(snapshot_path(r, name.text).text, R_OK) != 0)
            continue;
        hub_file_add(&r->files, span_of(name.text), span_of(""), 0);
        if (depth > 0)
            list_folder(r, path_format("%s/", name.text).text, depth - 1);
    }
    closedir(folder);
}

/* Chooses as the server's listing would, and fails unless those files are downloaded. */
static bool choose_by_note(repository *r, json_object *note, error *err)
{
    buffer_truncate(&r->files, 0);
    for (size_t i = 0; i < json_length(json_get(note, "files")); i++) {
        span name = json_text(json_at(json_get(note, "files"), i));
        if (is_relative_path(name))
            hub_file_add(&r->files, name, span_of(""), 0);
    }
    if (!choose_files(&r->files, wanted_files(r, true), err))
        return false;
    for (int i = 0; i < BUFFER_COUNT(&r->files, hub_file); i++) {
        const char *name = BUFFER_ITEMS(&r->files, hub_file)[i].name;
        if (access(snapshot_path(r, name).text, R_OK) != 0)
            return fail(err, "%s is not downloaded", name);
    }
    return true;
}

/* Chooses among the downloaded files. With `as_if_complete`, they are taken for all that the repository
 * has. */
static bool choose_by_folder(repository *r, bool as_if_complete, error *err)
{
    buffer_truncate(&r->files, 0);
    list_folder(r, "", DEEPEST_FOLDER);
    return (r->files.size || fail(err, "nothing of it is downloaded")) &&
           choose_files(&r->files, wanted_files(r, as_if_complete), err);
}

/* Looks in r->commit. `is_current` says that the revision names that commit at present. A note decides, if it
 * is for this revision. With no note, an exact match in the current commit is certain, and anything else is a
 * guess that gets a warning. */
static bool find_in_snapshot(repository *r, bool is_current, cache_search how, error *err)
{
    json_object *note = read_note(r);
    bool found = false;
    if (note && (is_current || has_revision(note, r->revision))) {
        found = choose_by_note(r, note, err);
        if (!found && how == FIND_LIKELIEST) { /* what is there makes the better message */
            error listed;
            if (!choose_by_folder(r, false, &listed))
                *err = listed;
        }
    } else if (!note && is_current && choose_by_folder(r, false, err)) {
        found = true;
    } else if (!note && how == FIND_LIKELIEST && choose_by_folder(r, !r->has_usual_quant, err)) {
        log_warning("%s cannot be asked, so this takes %s of commit %s", r->name,
                    BUFFER_ITEMS(&r->files, hub_file)->name, r->commit);
        found = true;
    }
    json_object_put(note);
    return found;
}

typedef struct {
    char commit[COMMIT_DIGITS + 1];
    struct timespec downloaded;
} snapshot;

static int newest_first(const void *a, const void *b)
{
    struct timespec left = ((const snapshot *)a)->downloaded, right = ((const snapshot *)b)->downloaded;
    if (left.tv_sec != right.tv_sec)
        return left.tv_sec < right.tv_sec ? 1 : -1;
    if (left.tv_nsec != right.tv_nsec)
        return left.tv_nsec < right.tv_nsec ? 1 : -1;
    return 0;
}

/* Appends a `snapshot` for each downloaded commit but one, the newest first. */
static void list_snapshots(const repository *r, const char *except, buffer *all)
{
    DIR *folder = opendir(path_format("%s/snapshots", r->folder.text).text);
    if (!folder)
        return;
    for (const struct dirent *d; (d = readdir(folder));) {
        struct stat about;
        snapshot one = {""};
        if (!is_hex(span_of(d->d_name), COMMIT_DIGITS) || strcmp(d->d_name, except) == 0 ||
            fstatat(dirfd(folder), d->d_name, &about, 0) != 0)
            continue;
        memcpy(one.commit, d->d_name, COMMIT_DIGITS);
        one.downloaded = about.st_mtim;
        buffer_append(all, &one, sizeof one);
    }
    closedir(folder);
    if (all->size)
        qsort(all->data, all->size / sizeof(snapshot), sizeof(snapshot), newest_first);
}

/* A branch moves on when any file is pulled from it. Models that were pulled from it before stay in their
 * older commits, and still count. */
static bool find_in_earlier_snapshots(repository *r, cache_search how)
{
    buffer all = {0};
    bool found = false;
    list_snapshots(r, r->commit, &all);
    for (int i = 0; !found && i < BUFFER_COUNT(&all, snapshot); i++) {
        memcpy(r->commit, BUFFER_ITEMS(&all, snapshot)[i].commit, sizeof r->commit);
        found = find_in_snapshot(r, false, how, &(error){0});
    }
    buffer_free(&all);
    return found;
}

bool snapshots_find(repository *r, cache_search how, error *err)
{
    buffer named = {0};
    /* A branch or a tag has a file in refs/ that names its commit. Any other revision must be a commit
     * itself. */
    bool can_move = buffer_read_file(&named, reference_path(r).text, MIB, err);
    span commit = can_move ? span_trim(buffer_span(&named)) : span_of(r->revision);
    snprintf(r->commit, sizeof r->commit, "%s", is_hex(commit, COMMIT_DIGITS) ? commit.data : "");
    buffer_free(&named);
    if (!r->commit[0])
        return fail(err, "nothing of it is downloaded");
    return find_in_snapshot(r, true, how, err) || (can_move && find_in_earlier_snapshots(r, how));
}

static bool write_whole(const char *path, span text, error *err)
{
    new_file out;
    file_path copy = path_format("%s", path);
    return folder_create(dirname(copy.text), 0777, err) && new_file_open(&out, path, 0666, err) &&
           new_file_finish(&out, new_file_write(&out, text.data, text.size, err), err);
}

bool snapshots_record(const repository *r, error *err)
{
    json_object *older = read_note(r), *note = json_new_object();
    json_put_string(note, "format", NOTE_FORMAT);
    json_put_integer(note, "version", NOTE_VERSION);
    json_object *revisions = json_put_array(note, "revisions"), *files = json_put_array(note, "files");
    for (size_t i = 0; i < json_length(json_get(older, "revisions")); i++)
        json_push(revisions, json_object_get(json_at(json_get(older, "revisions"), i)));
    if (!has_revision(older, r->revision))
        json_push(revisions, json_new_string(r->revision));
    for (int i = 0; i < BUFFER_COUNT(&r->listing, hub_file); i++)
        json_push(files, json_new_string(BUFFER_ITEMS(&r->listing, hub_file)[i].name));
    buffer text = {0};
    json_write(&text, note);
    bool ok =
        write_whole(note_path(r).text, buffer_span(&text), err) &&
        (strcmp(r->revision, r->commit) == 0 || write_whole(reference_path(r).text, span_of(r->commit), err));
    buffer_free(&text);
    json_object_put(older);
    json_object_put(note);
    return ok;
}
