/* dispatch.h - from a parsed command line to the command's own options. For the main thread. */
#pragma once

#include "cli/options/options.h"

/* Completes the command's member of `o` with the options that it shares with others, and runs it. A command
 * may change *failure_status. */
bool dispatch_command(command_flag command, options *o, int *failure_status, error *err);
