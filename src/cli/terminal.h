/* terminal.h - reading a user's lines, with editing and history on a terminal, and catching Ctrl-C.
 *
 * For the main thread. There can be only one terminal, which owns its editor and its history. */
#pragma once

#include "base/buffer.h"

#include <histedit.h>
#include <stdatomic.h>

typedef struct {
    EditLine *editor; /* NULL when standard input is a pipe or a file */
    History *history;
    bool has_read; /* only the first line can start with a byte order mark */
} terminal;

void terminal_open(terminal *t);
void terminal_close(terminal *t);

/* Replaces `entry` with the next line, without its ending. On a terminal, a backslash at the end continues
 * it, and pasted lines stay together. False at the end of the input. */
bool terminal_read(terminal *t, buffer *entry);

/* Clears a flag and returns it. The next Ctrl-C sets it; a second one, before another call, ends
 * the program. */
const atomic_bool *terminal_catch_interrupt(void);
