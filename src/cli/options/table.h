/* table.h - what an option is. Private to the parser and the tables, but for parse_number. The tables are
 * constant, and their setters run on the main thread. */
#pragma once

#include "chat/fields.h"
#include "cli/options/options.h"

typedef struct option option;

/* `value` is NULL for a switch. The parser puts the option's name before any message. */
typedef bool option_setter(const option *self, options *o, const char *value, error *err);

struct option {
    const char *names; /* separated by ", " */
    /* NULL for a switch; in brackets if it can be left out; with a space if it is two words, of which the
     * setter gets the first. Where it has "on|off", the setter gets those in place of any other word for
     * them. */
    const char *argument;
    unsigned commands; /* the command_flags of those that take it */
    option_setter *set;
    size_t offset;    /* of the field in `options`, for the setters that take one */
    limits range;     /* of a number, inclusive */
    const char *help; /* NULL for llama.cpp's options that change nothing here */
};

/* Each ends with an entry whose `names` is NULL. */
extern const option COMMAND_OPTIONS[], SERVER_OPTIONS[], CHAT_OPTIONS[], SAMPLING_OPTIONS[], CACHE_OPTIONS[],
    DRAFT_OPTIONS[], ENGINE_OPTIONS[], GPU_OPTIONS[], IGNORED_OPTIONS[], REFUSED_OPTIONS[];

#define MODEL_READERS (WITH_ENGINE | INSPECT | QUANTIZE)
#define CHAT (SERVE | RUN)
#define OUR_SAMPLERS "there are penalties, DRY, --top-k, --top-p, --min-p and --temp, in that order"
#define UNSWEPT (WITH_ENGINE & ~BENCH) /* `bench` has an entry of its own, which takes a list */
#define AT(member) offsetof(options, member)

/* These store at the option's offset; numbers must be within its range. */
option_setter set_string, set_true, set_false, set_switch, set_real, set_integer, set_list;
/* For `bench`: a list of values for an option that takes one number in the server. The server's environment
 * variable sets it too. */
option_setter set_sweep;
/* For a file that is written. Any other option that takes a FILE names an input, which no output replaces. */
option_setter set_output_path;
option_setter set_threads, set_gpu_layers, set_kv_type;
/* For an option whose only supported values are what we do anyway. */
option_setter require_choice;
/* For an option that is not implemented and would change the output. A number within its range turns it off,
 * and is accepted. Anything else is refused, with `help` as the advice. */
option_setter refuse;
/* Accepts the option with a notice. */
option_setter set_nothing;

/* Goes through all the tables. Pass NULL for the first option; it returns NULL after the last. `table` keeps
 * the place between calls. */
const option *next_option(const option *o, int *table);

/* NULL if the command has no such option. */
const option *find_option(command_flag command, span name);

/* In a long name, an underscore is a hyphen. */
bool option_has_name(const option *o, span name);

/* "on", "off" or "auto" for any of llama.cpp's words for those, and otherwise the word itself. */
const char *switch_word(const char *word);

/* Whether `word` is one of the choices of an option whose value can be left out, such as [on|off]. */
bool option_has_choice(const option *o, const char *word);

/* Calls the option's setter. If the value names an input file, no output may then replace that. */
bool option_apply(const option *self, options *o, const char *value, error *err);

/* Applies llama-server's environment variables, but not to options that `arguments` gives. */
bool options_read_environment(options *o, command_flag command, char **arguments, error *err);

/* What depends on several of the sampling options, whatever their order. */
bool options_settle_sampling(options *o, error *err);

void *option_field(const option *self, options *o);

/* `choices` are separated by "|". */
bool option_choose(const char *value, const char *choices, int *index, error *err);

/* `text` must be part of a C string, and be followed by something that cannot continue a number. */
bool parse_number(span text, limits range, bool whole, double *out, error *err);
