/* log.h - lines for the user, on standard error.
 *
 * Any thread may log. The level and the copy are the process's, and are set before any thread starts. */
#pragma once

#include "base/error.h"

typedef enum { LOG_WARNINGS, LOG_EVERYTHING } log_level;

/* The level starts at LOG_WARNINGS, so that a program that links the library stays quiet. */
void log_set_level(log_level level);

/* Lines are also added to this file, whose path is borrowed for good. */
bool log_copy_to(const char *path, error *err);

void log_info(const char *format, ...) __attribute__((format(printf, 1, 2)));
void log_warning(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A long task's progress. It stays silent for the first second. On a terminal it rewrites one line, and
 * elsewhere it adds a line every few seconds. One thread at a time. */
typedef struct {
    const char *label;          /* borrowed */
    double started, last_shown; /* as clock_seconds counts */
    bool shown;
} progress;

progress progress_start(const char *label);
void progress_update(progress *p, double fraction);
void progress_end(progress *p);
