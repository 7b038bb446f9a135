/* files.h - paths, folders, and files that appear whole or not at all.
 *
 * Any thread may call these. A new_file owns its stream until it is finished, and serves one thread
 * at a time. */
#pragma once

#include "base/error.h"

#include <limits.h>
#include <stdio.h>
#include <sys/types.h>

/* A path held by value. One that would be too long is left empty, which every system call then refuses. */
typedef struct {
    char text[PATH_MAX];
} file_path;

file_path path_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* `name` under $XDG_CACHE_HOME, or else under ~/.cache. Empty if there is no home. */
file_path path_in_user_cache(const char *name);

/* Whether both are one regular file. */
bool files_are_same(const char *a, const char *b);

/* Whether both are one name in one folder. The file need not exist. */
bool paths_are_same(const char *a, const char *b);

/* The bytes that an ordinary user may still write there, or SIZE_MAX if the file system does not say. */
size_t folder_free_bytes(const char *path);

/* Creates the folder with any missing parents, and checks that it can be written to. Folders that exist
 * keep their permissions. */
bool folder_create(const char *path, mode_t mode, error *err);

#define NEW_FILE_SUFFIX ".part"

/* A file that is being written under a temporary name, PATH.xxxxxxxx.part. It takes its final name only when
 * it is complete, and only if the rule of output.h allows. */
typedef struct {
    FILE *stream;
    file_path final, temporary; /* `temporary` is empty for a pipe or a device */
} new_file;

/* Removes what killed programs left of their attempts at this file. It reads the whole folder. */
void new_file_remove_abandoned(const char *path);

/* After a success, new_file_finish must follow. */
bool new_file_open(new_file *f, const char *path, mode_t mode, error *err);

/* The same, but a pipe or a character device is written into as it is. */
bool new_file_or_stream_open(new_file *f, const char *path, mode_t mode, error *err);

bool new_file_write(new_file *f, const void *data, size_t size, error *err);

/* Closes the file and, if it is `complete` and this thread has noted no shortage, gives it its name.
 * Otherwise the result is false, nothing is left, and an older file is untouched. Without `complete`, `err`
 * is left as it is, so that it can carry the caller's own cause. */
bool new_file_finish(new_file *f, bool complete, error *err);
