/* suggest.h - which published model file suits a machine, for a user who has named none. For the
 * main thread. */
#pragma once

#include "cli/commands.h"

/* Prints, to stderr, the file and the command that serves it, for `assumed` or else for this machine. It
 * always fails, as a command line without a model does. */
bool suggest_model(const gpu_choice *gpus, const plan_machine *assumed, error *err);
