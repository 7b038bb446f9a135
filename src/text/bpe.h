/* bpe.h - merging one piece of text into tokens. Private to this folder.
 *
 * Each call to the tokenizer has scratch of its own, so any thread may tokenize. */
#pragma once

#include "text/vocabulary.h"

/* Memory that is reused from piece to piece. It starts zeroed. */
typedef struct {
    buffer symbols, heap;
} bpe_scratch;

/* Appends ints to `ids`, and marks it failed if memory runs out. The piece is shorter than 2 GiB. */
void bpe_encode(const vocabulary *v, span piece, bpe_scratch *scratch, buffer *ids);
void bpe_scratch_free(bpe_scratch *scratch);
