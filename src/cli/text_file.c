/* text_file.c - reading a text file that a user names. */
#include "base/utf8.h"
#include "cli/commands.h"

bool read_text_file(const char *path, size_t limit, buffer *out, error *err)
{
    buffer raw = {0};
    bool ok = buffer_read_file(&raw, path, limit, err) &&
              (utf8_is_valid(buffer_span(&raw)) || fail(err, "%s: not UTF-8 text; save it as UTF-8", path));
    for (span text = span_skip_bom(buffer_span(&raw)); ok && text.size; text = span_from(text, 1))
        if (!span_starts_with(text, span_of("\r\n")))
            buffer_append(out, text.data, 1);
    while (out->size && out->data[out->size - 1] == '\n')
        buffer_truncate(out, out->size - 1);
    buffer_free(&raw);
    return ok && (!out->failed || fail(err, "%s: not enough memory", path));
}
