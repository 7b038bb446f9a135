/* lookahead.h - reading ahead in a reply that may not be all there yet. Private to this folder.
 *
 * Whatever runs into the end of the text sets `starved`. While more text can come, a scanner then throws its
 * conclusion away, and looks again later. Copy a lookahead to try one reading; the copies share the flag. It
 * borrows the text and the flag, and does not outlast a call to a scanner.
 *
 * A function named "take" moves past what it matches, and one named "sees" only tests for it. */
#pragma once

#include "chat/markup/markup.h"

#define NO_BYTE (-1)
#define MOST_REPEATS 8 /* so that a run of one tag is not read again for each of them */

typedef struct {
    span text;
    size_t at;
    bool *starved;
} lookahead;

static inline int look_byte(lookahead l)
{
    *l.starved |= l.at == l.text.size;
    return l.at < l.text.size ? (unsigned char)l.text.data[l.at] : NO_BYTE;
}

static inline bool look_take_span(lookahead *l, span word)
{
    size_t left = l->text.size - l->at;
    if (memcmp(l->text.data + l->at, word.data, left < word.size ? left : word.size) != 0)
        return false;
    if (left < word.size) { /* the text ends partway through the word */
        *l->starved = true;
        return false;
    }
    l->at += word.size;
    return true;
}

static inline bool look_take(lookahead *l, const char *tag)
{
    return look_take_span(l, span_of(tag));
}

static inline bool look_sees(lookahead l, const char *tag)
{
    return look_take(&l, tag);
}

static inline lookahead look_past_blanks(lookahead l)
{
    size_t limit = l.at + LONGEST_NAME;
    while (l.at < limit && is_blank(look_byte(l)))
        l.at++;
    return l;
}

/* Takes a tag after any white space, or nothing. */
static inline bool look_take_spaced(lookahead *l, const char *tag)
{
    lookahead after = look_past_blanks(*l);
    if (!look_take(&after, tag))
        return false;
    *l = after;
    return true;
}

static inline bool look_sees_spaced(lookahead l, const char *tag)
{
    return look_take_spaced(&l, tag);
}

/* Takes a tag and its repeats, each after any white space. */
static inline bool look_take_repeated(lookahead *l, const char *tag)
{
    int taken = 0;
    while (taken < MOST_REPEATS && look_take_spaced(l, tag))
        taken++;
    return taken > 0;
}
