/* words.h - spelling one word out of a list, byte by byte, with two numbers of state. Private to this folder.
 */
#pragma once

#include "base/span.h"

/* Fed in place of a byte, to ask whether the text may end. */
#define END_OF_TEXT 256

typedef struct {
    /* False for a word that is not allowed here. */
    bool (*at)(const void *context, int index, span *word);
    const void *context;
    int count;
} word_list;

/* The text so far is the first `length` bytes of word `index`. */
typedef struct {
    int index, length;
} spelling;

typedef enum {
    WORD_REFUSED,
    WORD_GOES_ON,
    WORD_WAS_WHOLE, /* word `index` ended before this byte, which is not taken */
} word_step;

word_step spelling_feed(spelling *s, word_list words, int byte);
