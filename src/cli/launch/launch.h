/* launch.h - starting a coding agent against a running server.
 *
 * launch.c asks the server what it serves, has an agent of agents.c describe its settings, and then applies
 * or prints them. Settings travel in the environment, in arguments, and in files under Lagoon's cache folder.
 * The user's own configuration is never read or written, and the key is never in an argument or a file.
 *
 * All of it runs on the main thread, and launch_main owns the settings' values. */
#pragma once

#include "base/files.h"
#include "base/json.h"

#define KEY_VARIABLE "LAGOON_API_KEY"

/* Agents paste the URLs and the name into TOML, YAML and JSON, and expand $(...) or {file:...} in them. So
 * these have only characters that mean nothing in any of those. */
typedef struct {
    file_path url, openai_url; /* without /v1, and with it */
    char model[256];
    int context;      /* in tokens */
    int reply_tokens; /* the most that an agent should ask for, and keep free */
    bool has_key;
    file_path folder; /* for this agent's files */
} served_model;

typedef enum {
    SETTING_VARIABLE,      /* replaces the user's; without a value, it is removed */
    SETTING_DEFAULT,       /* a variable, unless the user has set it */
    SETTING_KEY,           /* a variable that holds the server's key */
    SETTING_ARGUMENT,      /* comes before the user's */
    SETTING_LAST_ARGUMENT, /* comes after them, but before a `--` among them */
    SETTING_FILE
} setting_kind;

typedef struct {
    setting_kind kind;
    const char *name; /* of the variable, or of the file within the folder */
    buffer value;
} setting;

#define MAX_SETTINGS 32

typedef struct {
    setting items[MAX_SETTINGS];
    int count;
} settings;

/* Returns the new setting's value, to be filled in. The name is borrowed. */
buffer *settings_add(settings *s, setting_kind kind, const char *name);

typedef struct {
    const char *name;    /* also its program's */
    const char *install; /* its makers' command */
    int least_context;   /* below this it does not work */
    void (*describe)(const served_model *m, settings *out);
} agent;

/* It ends with an entry whose name is NULL. */
extern const agent AGENTS[];
