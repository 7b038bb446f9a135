/* prompt_files.h - what the model read and wrote, as a pair of text files for each reply: --log-prompts-dir.
 *
 * They hold whole conversations, so only their owner can read them. A file that cannot be written costs a
 * warning, and never the reply. Any thread may call these. */
#pragma once

#include "base/files.h"
#include "text/vocabulary.h"

/* Makes the folder if need be. */
bool prompt_files_prepare(const char *folder, error *err);

/* The path of a reply's two files, without their endings. It starts with the time, so that replies sort in
 * order. It is empty if it would be too long. */
file_path prompt_files_stem(const char *folder, const char *reply_name);

/* Writes the tokens' bytes to STEM.`kind`.txt. */
void prompt_files_write(const file_path *stem, const char *kind, const vocabulary *v, const buffer *tokens);
