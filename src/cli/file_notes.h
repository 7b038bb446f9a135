/* file_notes.h - what about a model's file will hurt, and what to do about it. `inspect` lists these, and
 * `serve` and `run` log them. It keeps no state, and reads no weights. */
#pragma once

#include "cli/commands.h"

/* Adds each as a string to the array. Those that the options have dealt with are left out. */
void file_notes_add(json_object *notes, const model *m, const chat_options *chosen);

void file_notes_log(const model *m, const chat_options *chosen);

/* The bytes of weights that a generated token reads. */
size_t bytes_read_per_token(const model *m);
