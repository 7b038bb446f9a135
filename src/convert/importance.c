/* importance.c - the two formats.
 *
 * As GGUF, the weights NAME have two F32 tensors: NAME.in_sum2, [experts][columns], with the sums of squares,
 * and NAME.counts, [experts], with how many inputs each expert's sums are of.
 *
 * The older format is an i32 count of entries. Each has an i32 length and a name, an i32 count of the calls
 * that it was summed over, and an i32 length and that many f32 values. */
#include "convert/importance.h"

#include "base/numbers.h"

#include <float.h>
#include <stdio.h>

#define LARGEST_OLDER_FILE (2 * GIB)

typedef struct {
    span sums, counts; /* of floats; the older format has no counts */
} entry;

/* Takes an i32 off the front. False unless that many items of `unit` bytes could follow it. */
static bool take_count(span *rest, size_t unit, size_t *count)
{
    int32_t value;
    if (rest->size < sizeof value)
        return false;
    memcpy(&value, rest->data, sizeof value);
    *rest = span_from(*rest, sizeof value);
    *count = (size_t)value;
    return value >= 0 && *count * unit <= rest->size;
}

static bool take_array(span *rest, size_t unit, span *out)
{
    size_t count;
    if (!take_count(rest, unit, &count))
        return false;
    *out = span_head(*rest, count * unit);
    *rest = span_from(*rest, count * unit);
    return true;
}

/* Reads all of a file in the older format, and fills *found if it has the name. False if it is malformed. */
static bool find_older(span rest, span wanted, entry *found)
{
    size_t entries, calls;
    span name, values;
    bool ok = take_count(&rest, 1, &entries) && entries > 0;
    for (size_t i = 0; ok && i < entries; i++) {
        ok = take_array(&rest, 1, &name) && take_count(&rest, 0, &calls) &&
             take_array(&rest, sizeof(float), &values);
        if (ok && span_equal(name, wanted))
            found->sums = values;
    }
    return ok;
}

/* The data of the tensor NAME.SUFFIX; empty if it is absent or not F32. */
static span floats_named(const gguf *file, span name, const char *suffix)
{
    char full[160];
    snprintf(full, sizeof full, "%.*s.%s", SPAN_ARGS(name), suffix);
    const gguf_tensor *t = gguf_find_tensor(file, full);
    return t && t->type == TYPE_F32 ? (span){(const char *)t->data, t->bytes} : (span){0};
}

bool importance_open(importance *m, const char *path, error *err)
{
    *m = (importance){gguf_open(path, err)};
    if (m->file)
        return span_is(gguf_string(m->file, "general.type"), "imatrix") ||
               fail(err, "%s: not an importance matrix", path);
    return buffer_read_file(&m->older, path, LARGEST_OLDER_FILE, err) &&
           (find_older(buffer_span(&m->older), span_of(""), &(entry){0}) ||
            fail(err, "%s: not an importance matrix, or cut short", path));
}

void importance_close(importance *m)
{
    gguf_close(m->file);
    buffer_free(&m->older);
}

bool importance_read(const importance *m, const gguf_tensor *t, float *out, bool *covered, error *err)
{
    entry e = {0};
    size_t cols = t->dims[0], stacked = t->dims[2] * t->dims[3];
    if (m->file)
        e = (entry){floats_named(m->file, t->name, "in_sum2"), floats_named(m->file, t->name, "counts")};
    else
        find_older(buffer_span(&m->older), t->name, &e);
    if (e.sums.size == 0)
        return true;
    if (e.sums.size != cols * stacked * sizeof(float) ||
        (m->file && e.counts.size != stacked * sizeof(float)))
        return fail(err, "the importance matrix is of another model: its %.*s has another size",
                    SPAN_ARGS(t->name));
    memcpy(out, e.sums.data, e.sums.size);
    for (size_t expert = 0; expert < stacked; expert++, out += cols) {
        float count = 1, total = 0;
        if (e.counts.data)
            memcpy(&count, e.counts.data + expert * sizeof count, sizeof count);
        for (size_t i = 0; i < cols; i++)
            total += out[i] >= 0 ? out[i] : FLT_MAX; /* a negative value or NaN fails the test below */
        if (!(total < FLT_MAX))
            return fail(err, "the importance matrix has impossible values for %.*s", SPAN_ARGS(t->name));
        /* The columns of an expert that was never used all count alike. */
        for (size_t i = 0; i < cols; i++)
            out[i] = count > 0 && total > 0 ? out[i] / count : 1;
    }
    *covered = true;
    return true;
}
