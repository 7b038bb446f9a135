/* output.h - the one rule for where anything may be written.
 *
 * An output never replaces an input, a model under any name, a file that is read-only, or anything that is
 * not a regular file. A symbolic link is not one. new_file (files.h) applies this itself, so a command needs
 * output_check only to fail before its work rather than after.
 *
 * The list of inputs is the process's. It is filled before any thread starts, and any thread may then
 * check against it. */
#pragma once

#include "base/error.h"

/* Says that the program reads this file. The path is borrowed for good. */
bool output_protect(const char *path, error *err);

/* Whether a new file may take this name. */
bool output_may_replace(const char *path, error *err);

/* Whether lines may be added there. A link, a terminal or a pipe will do. */
bool output_may_append(const char *path, error *err);

/* output_may_replace, and whether the folder takes a new file. */
bool output_check(const char *path, error *err);
