/* record.h - a run's results, saved with all that is needed to trace and repeat them. */
#pragma once

#include "base/json.h"

#define RECORD_VERSION 1

/* With the date, the build, the command line without its key, and the hardware. */
json_object *record_new(const char *kind, char *const *arguments);

/* Adds the SHA-256 of each part of a model to "weights". It reads them whole. */
bool record_add_weights(json_object *record, const char *path, error *err);

/* Fails early if the record could not be saved there. */
bool record_check_path(const char *path, error *err);
bool record_save(json_object *record, const char *path, error *err);

/* A JSON file, whichever editor saved it. */
bool json_load(const char *path, json_object **out, error *err);
bool record_load(const char *path, json_object **out, error *err);
