/* cache.c - the options of the prompt cache. */
#include "cli/options/table.h"

#include <limits.h>

static bool set_no_disk(const option *self, options *o, const char *value, error *err)
{
    (void)value;
    return set_integer(self, o, "0", err);
}

/* clang-format off */
const option CACHE_OPTIONS[] = {
    {"-cram, --cache-ram", "MIB", CHAT | BENCH, set_integer, AT(chat.cache.memory_mib), {CACHE_UNLIMITED, INT_MAX},
     "memory for past prompts; -1 for all that is free [half of that, to 8192]"},
    {"--cache-disk", "MIB", CHAT, set_integer, AT(chat.cache.disk_mib), {CACHE_UNLIMITED, INT_MAX},
     "disk for past prompts; -1 for any amount [32768]"},
    {"--no-cache-disk", NULL, CHAT, set_no_disk, AT(chat.cache.disk_mib), .help = "write nothing to disk"},
    {"--cache-dir", "FOLDER", CHAT | CACHE, set_string, AT(chat.cache.folder), .help = "[$XDG_CACHE_HOME/lagoon/prompts]"},
    {"--cache-prompt", NULL, CHAT, set_true, AT(chat.defaults.reuse_prompt), .help = "reuse what was computed before [on]"},
    {"--no-cache-prompt", NULL, CHAT, set_false, AT(chat.defaults.reuse_prompt), .help = "only for requests that ask"},
    {0},
};
/* clang-format on */
