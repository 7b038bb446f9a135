#include "chat/prompt_files.h"

#include "base/log.h"
#include "text/tokenizer.h"

#include <time.h>

bool prompt_files_prepare(const char *folder, error *err)
{
    if (!folder[0])
        return fail(err, "--log-prompts-dir: the folder's name is empty");
    return folder_create(folder, 0700, err) || fail(err, "--log-prompts-dir: %s", err->message);
}

file_path prompt_files_stem(const char *folder, const char *reply_name)
{
    struct timespec now;
    char when[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(when, sizeof when, "%Y%m%dT%H%M%S", gmtime_r(&now.tv_sec, &(struct tm){0}));
    file_path stem = path_format("%s/%s.%06ldZ-%s", folder, when, now.tv_nsec / 1000, reply_name);
    char *slash = stem.text[0] ? strchr(stem.text + strlen(folder) + 1, '/') : NULL;
    if (slash) /* a reply that is one of several choices is named ID/NUMBER */
        *slash = '-';
    return stem;
}

void prompt_files_write(const file_path *stem, const char *kind, const vocabulary *v, const buffer *tokens)
{
    new_file file;
    error err = {"the path is too long"};
    bool ok =
        stem->text[0] && new_file_open(&file, path_format("%s.%s.txt", stem->text, kind).text, 0600, &err);
    if (ok) {
        for (int i = 0; ok && i < token_count(tokens); i++) {
            span bytes = vocabulary_bytes(v, token_ids(tokens)[i]);
            ok = new_file_write(&file, bytes.data, bytes.size, &err);
        }
        ok = new_file_finish(&file, ok, &err);
    }
    if (!ok)
        log_warning("the %s is not saved: %s", kind, err.message);
}
