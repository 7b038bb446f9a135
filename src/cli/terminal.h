/* terminal.h - reading a user's lines, with editing and history on a terminal, and catching Ctrl-C.
 *
 * For the main thread. */
#pragma once

#include "base/buffer.h"

#include <histedit.h>
#include <stdatomic.h>

typedef struct {
    EditLine *editor; /* NULL when standard input is a pipe or a file */
    History *history;
    bool has_read;
} terminal;

void terminal_open(terminal *t);
void terminal_close(terminal *t);

/* Replaces `entry` with the next line, without its ending. On a terminal, a backslash at the end continues
 * it, and pasted lines stay together. False at the end of the input. */
bool terminal_read(terminal *t, buffer *entry);

/* From now on Ctrl-C sets the flag, which starts clear. A second one, before the next call, ends the program.
 */
const atomic_bool *terminal_catch_interrupt(void);
