/* record.h - a run's results, saved with all that is needed to trace and repeat them.
 *
 * A record is a JSON object that the command owns and fills, on its own thread. It is a stored format, which
 * later releases must open. */
#pragma once

#include "base/json.h"

#define RECORD_VERSION 1

/* A record with the date, the build, the hardware and the command line, without its secrets. `arguments` ends
 * with NULL. */
json_object *record_new(const char *kind, char *const *arguments);

/* A URL as a JSON string, without the name and password that it may have. */
json_object *record_url(span url);

/* Adds the SHA-256 of each part of a model to "weights". It reads them whole. */
bool record_add_weights(json_object *record, const char *path, error *err);

/* Fails early if the record could not be saved there. */
bool record_check_path(const char *path, error *err);
bool record_save(json_object *record, const char *path, error *err);

/* Parses a JSON file, which may start with a byte order mark. The caller owns *out. */
bool json_load(const char *path, json_object **out, error *err);
/* The caller owns *out, after a failure too. */
bool record_load(const char *path, json_object **out, error *err);
