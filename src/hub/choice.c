/* choice.c - reading GGUF files' names.
 *
 * A name is STEM.gguf, or STEM-00001-of-00003.gguf for a part of a split model. The stem ends with the quant,
 * as in Laguna-XS-2.1-Q4_K_M. One best file is chosen, and then all the parts that share its stem. */
#include "hub/choice.h"

#include "base/files.h"

#include <assert.h>
#include <stdlib.h>
#include <strings.h>

#define USUAL_QUANT "Q4_K_M"
#define PART_SUFFIX "-00001-of-00001.gguf" /* the shape of every part's ending */

/* How many parts its model has; 0 for a whole file. */
static int part_count(span name)
{
    span end = span_from(name, name.size > strlen(PART_SUFFIX) ? name.size - strlen(PART_SUFFIX) : 0);
    bool is_part =
        end.size == strlen(PART_SUFFIX) && end.data[0] == '-' && strspn(end.data + 1, "0123456789") == 5 &&
        span_starts_with(span_from(end, 6), span_of("-of-")) && span_ends_with(end, span_of(".gguf"));
    return is_part ? (int)strtol(end.data + 10, NULL, 10) : 0;
}

static span stem_of(const char *name)
{
    span whole = span_of(name);
    if (part_count(whole))
        return span_head(whole, whole.size - strlen(PART_SUFFIX));
    if (span_ends_with(whole, span_of(".gguf")))
        return span_head(whole, whole.size - strlen(".gguf"));
    return whole;
}

static bool is_draft(const hub_file *f)
{
    return strcasestr(f->name, "dflash") != NULL;
}

/* Importance matrices and vision projectors are GGUF files too. They are chosen only by their own names. */
static bool has_weights(const hub_file *f)
{
    return span_ends_with(span_of(f->name), span_of(".gguf")) && !strcasestr(f->name, "imatrix") &&
           !strcasestr(f->name, "mmproj");
}

/* A draft model must be asked for, unless the repository has nothing else. */
static bool admits_drafts(const hub_file *all, int count, file_choice wanted)
{
    bool has_only_drafts = wanted.among_all;
    for (const hub_file *f = all; f < all + count; f++)
        has_only_drafts &= !has_weights(f) || is_draft(f);
    return has_only_drafts || strcasestr(wanted.quant.data, "dflash");
}

/* Whether only files with DFlash in their names will do. A draft model's own repository may name none so, and
 * then any of its models is a draft. */
static bool needs_draft_name(const hub_file *all, int count, file_choice wanted)
{
    bool needs = !wanted.in_draft_repository || !wanted.among_all;
    for (const hub_file *f = all; f < all + count; f++)
        needs |= has_weights(f) && is_draft(f);
    return wanted.wants_draft && needs;
}

/* Whether the stem ends with the quant, as a word of its own. Unsloth's UD-Q4_K_M is a variant of Q4_K_M, and
 * counts only with `or_variant`. */
static bool has_quant(const hub_file *f, span quant, bool or_variant)
{
    span stem = stem_of(f->name);
    size_t at = stem.size - quant.size;
    return stem.size >= quant.size && strncasecmp(stem.data + at, quant.data, quant.size) == 0 &&
           (at == 0 || strchr("-./", stem.data[at - 1])) &&
           (or_variant || !span_ends_with(span_head(stem, at), span_of("UD-")));
}

void hub_file_add(buffer *files, span name, span blob, size_t bytes)
{
    hub_file f = {.bytes = bytes};
    assert(name.size < sizeof f.name && blob.size < sizeof f.blob);
    memcpy(f.name, name.data, name.size);
    memcpy(f.blob, blob.data, blob.size);
    buffer_append(files, &f, sizeof f);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const hub_file *)a)->name, ((const hub_file *)b)->name);
}

/* Fails with a message that lists each model's stem once. The files are sorted, so a model's parts lie
 * together. */
static bool refuse(const hub_file *all, int count, const char *wanted, error *err)
{
    bool listed = false;
    error_set(err, "it has no %.200s", wanted);
    for (int i = 0; i < count; i++) {
        span stem = stem_of(all[i].name);
        if (span_ends_with(span_of(all[i].name), span_of(".gguf")) &&
            (i == 0 || !span_equal(stem, stem_of(all[i - 1].name)))) {
            const char *slash = memrchr(stem.data, '/', stem.size);
            error_set(err, "%s%s %.*s", err->message, listed ? "," : "; there are",
                      SPAN_ARGS(span_from(stem, slash ? (size_t)(slash + 1 - stem.data) : 0)));
            listed = true;
        }
    }
    return listed ? false : fail(err, "it has no GGUF files");
}

/* Of two files with the quant, the one with the shorter stem wins, so that Q4_K_M is not UD-Q4_K_M. If no
 * quant was asked for and the usual one is absent, a repository's only model will do. NULL if nothing
 * does. */
static const hub_file *best_match(const hub_file *all, int count, file_choice wanted)
{
    const hub_file *best = NULL, *lone = NULL;
    bool several = false, drafts_too = admits_drafts(all, count, wanted);
    bool only_drafts = needs_draft_name(all, count, wanted);
    span quant = wanted.quant.size ? wanted.quant : span_of(USUAL_QUANT);
    for (const hub_file *f = all; f < all + count; f++) {
        bool is_model = has_weights(f) && (only_drafts ? is_draft(f) : drafts_too || !is_draft(f));
        bool matches = wanted.named ? strcmp(f->name, wanted.named) == 0
                                    : is_model && has_quant(f, quant, wanted.among_all);
        if (matches && (!best || stem_of(f->name).size < stem_of(best->name).size))
            best = f;
        if (wanted.among_all && !wanted.named && !wanted.quant.size && is_model) {
            several |= lone && !span_equal(stem_of(lone->name), stem_of(f->name));
            lone = f;
        }
    }
    return best || several ? best : lone;
}

bool choose_files(buffer *files, file_choice wanted, error *err)
{
    hub_file *all = BUFFER_ITEMS(files, hub_file);
    int count = BUFFER_COUNT(files, hub_file), kept = 0;
    if (count)
        qsort(all, (size_t)count, sizeof *all, by_name);
    const hub_file *best = best_match(all, count, wanted);
    const char *quant = wanted.quant.size ? wanted.quant.data : USUAL_QUANT;
    if (!best && wanted.wants_draft)
        return refuse(all, count, path_format("DFlash draft model in %s", quant).text, err);
    if (!best)
        return refuse(all, count, wanted.named ? wanted.named : quant, err);
    hub_file chosen = *best;
    int parts = part_count(span_of(chosen.name));
    for (int i = 0; i < count; i++)
        if (strcmp(all[i].name, chosen.name) == 0 || (parts && part_count(span_of(all[i].name)) == parts &&
                                                      span_equal(stem_of(all[i].name), stem_of(chosen.name))))
            all[kept++] = all[i];
    buffer_truncate(files, (size_t)kept * sizeof *all);
    return parts == 0 || kept == parts ||
           fail(err, "it has only %d of the %d parts of %s", kept, parts, chosen.name);
}
