/* prose.c - follows Markdown byte by byte, just far enough to place a tag.
 *
 * A run of ` or ~ means something only once it has ended, so a question about the text is put to a copy in
 * which it has (`settled`). Only a fence outlasts its line. */
#include "chat/markup/prose.h"

#define SHORTEST_FENCE 3
#define CODE_INDENT 4

static bool is_one_of(char byte, const char *set)
{
    return byte && strchr(set, byte);
}

/* Decides what the run that has just ended opens or closes: a fence, a code span or nothing. That is as in
 * CommonMark, except that a fence can be indented any way, as in a list, and can close after a tag. */
static void end_run(prose *p)
{
    char mark = p->run_mark;
    int length = p->run_length;
    p->run_mark = 0;
    p->run_length = 0;
    if (p->fence_mark == '`' && p->fence_is_new && mark == '`') { /* it was a code span */
        p->fence_mark = 0;
    } else if (p->fence_mark) {
        p->fence_ends =
            mark == p->fence_mark && length >= p->fence_length && (p->run_leads || p->run_follows_tag);
    } else if (length >= SHORTEST_FENCE && p->run_leads) {
        p->fence_mark = mark;
        p->fence_length = length;
        p->fence_is_new = true;
    } else if (mark == '`' && (p->code_ticks == 0 || p->code_ticks == length)) {
        p->code_ticks = p->code_ticks == 0 ? length : 0;
    }
}

static void add_byte(prose *p, char byte)
{
    if (p->run_length && byte != p->run_mark)
        end_run(p);
    if (byte == '\n') {
        *p = p->fence_ends ? (prose){0} : (prose){p->fence_mark, p->fence_length};
        return;
    }
    if (byte == '`' || byte == '~') {
        if (p->run_length == 0) {
            p->run_mark = byte;
            p->run_leads = !p->has_words && !(p->fence_mark && p->has_text);
            p->run_follows_tag = p->solid[0] == '>';
        }
        p->run_length++;
    }
    if (byte == '"' && p->last != '\\' && !p->code_ticks)
        p->in_quotes = !p->in_quotes;
    p->last = byte;
    if (is_blank(byte)) {
        if (!p->has_text)
            p->indent += byte == '\t' ? CODE_INDENT : 1;
        return;
    }
    p->has_text = true;
    p->has_words |= !is_one_of(byte, ">-*+.)0123456789");
    p->fence_ends = false;
    memmove(p->solid + 1, p->solid, sizeof p->solid - 1);
    p->solid[0] = byte;
}

void prose_add(prose *p, span text)
{
    for (size_t i = 0; i < text.size; i++)
        add_byte(p, text.data[i]);
}

static prose settled(const prose *p)
{
    prose copy = *p;
    if (copy.run_length)
        end_run(&copy);
    return copy;
}

bool prose_in_fence(const prose *p)
{
    prose now = settled(p);
    return now.fence_mark && !now.fence_ends;
}

static bool after_sentence(const prose *p)
{
    bool is_abbreviation = p->solid[0] == '.' && p->solid[2] == '.' && p->solid[1] != '.'; /* e.g. */
    return is_one_of(p->solid[0], ".!?") && !is_abbreviation;
}

prose_place prose_place_now(const prose *p)
{
    prose now = settled(p);
    if (now.fence_mark)
        return now.fence_ends ? IN_THE_OPEN : IN_FENCE;
    /* An opening curly quote is E2 80 98 or E2 80 9C in UTF-8, and `solid` has the bytes newest first. */
    bool after_curly_quote = memcmp(now.solid + 1, "\x80\xe2", 2) == 0 && is_one_of(now.last, "\x98\x9c");
    if (now.code_ticks || now.in_quotes || now.last == '\'' || after_curly_quote)
        return IN_QUOTATION;
    if (!now.has_text)
        return now.indent >= CODE_INDENT ? IN_SENTENCE : IN_THE_OPEN;
    if (is_blank(now.last))
        return after_sentence(&now) ? AFTER_SENTENCE : IN_SENTENCE;
    return is_one_of(now.last, "([{<>*_=|/\\,") ? IN_SENTENCE : IN_THE_OPEN;
}

bool prose_at_break(const prose *p)
{
    return (!p->has_text || is_one_of(p->last, ".!?:")) && prose_place_now(p) == IN_THE_OPEN;
}
