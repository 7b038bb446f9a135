/* repository.h - one repository, on the server and in the cache. Private to this folder.
 *
 * The cache is CACHE/models--OWNER--NAME, with blobs/HASH, snapshots/COMMIT/FILE linked to those, and
 * refs/REVISION naming a commit. Every name that the server gives is checked before it becomes part of a
 * path. hub_get owns one for the length of its call. */
#pragma once

#include "hub/choice.h"
#include "hub/hub.h"
#include "hub/web.h"

#define COMMIT_DIGITS 40

typedef struct {
    const hub_request *request;
    char name[200];       /* OWNER/NAME */
    bool has_usual_quant; /* it is one of poolside's, which are known to have the default quant */
    span quant;           /* what follows the model's colon, or empty; it ends with a NUL */
    span endpoint;        /* the server's URL, without a last slash */
    const char *revision;
    buffer token;     /* its data is NULL if there is none */
    file_path folder; /* CACHE/models--OWNER--NAME */
    file_path locks;  /* CACHE/.locks/models--OWNER--NAME */

    /* What was found. */
    char commit[COMMIT_DIGITS + 1];
    buffer listing; /* a hub_file for each of the commit's files, if the server was asked */
    buffer files;   /* a hub_file for each of the model's parts, in order */
} repository;

static inline bool is_hex(span text, size_t digits)
{
    return text.size == digits && strspn(text.data, "0123456789abcdef") >= digits;
}

/* Whether it stays below the folder that it is joined to, and fits a hub_file. The span must end with a
 * NUL. */
static inline bool is_relative_path(span path)
{
    bool ok = path.size > 0 && path.size < LONGEST_FILE_NAME && strlen(path.data) == path.size;
    while (ok && path.size) {
        span part = span_take_until(&path, '/');
        ok = part.size && !span_is(part, "..") && !span_is(part, ".");
    }
    return ok;
}

static inline file_path snapshot_path(const repository *r, const char *name)
{
    return path_format("%s/snapshots/%s/%s", r->folder.text, r->commit, name);
}

static inline file_choice wanted_files(const repository *r, bool among_all)
{
    return (file_choice){r->quant, r->request->file, among_all, r->request->wants_draft,
                         strcasestr(r->name, "dflash") != NULL};
}

/* listing.c: asks the server for the commit and its listing, and chooses the files. Unless `patient`, each
 * request is tried once. *last is the last reply, by which the caller can tell whether to try again. */
bool listing_fetch(repository *r, bool patient, web_reply *last, error *err);

/* snapshots.c */

typedef enum {
    FIND_CERTAIN,  /* only what the server would have given at some time */
    FIND_LIKELIEST /* the server cannot be asked, so what other tools have left may have to do */
} cache_search;

/* Looks for the model in the cache, and sets the commit and the files. */
bool snapshots_find(repository *r, cache_search how, error *err);

/* Once the files are there: notes what else the commit has, and moves the revision on to it. */
bool snapshots_record(const repository *r, error *err);
