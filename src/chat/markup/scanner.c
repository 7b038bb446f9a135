/* scanner.c - a loop of looking and acting. `see` says what the text at the scanner's place is, and changes
 * nothing; `act_on` moves on. Inside a call, call.c does both.
 *
 * During a doubt the scanner reads on as usual, but reports nothing. A doubt that turns out to be text is
 * simply dropped. One that turns out to be markup sends the scanner back to its start, to read it as if in
 * the open. */
#include "chat/markup/scanner.h"

#include <assert.h>
#include <ctype.h>

/* What the text at the scanner's place is. */
typedef struct {
    enum {
        TEXT,
        STRAY_TAG, /* markup that means nothing here, and is left out */
        END_OF_REASONING,
        END_OF_TURN,
        CALL,
        DRAFT,        /* a call after some reasoning, with no </think> between */
        FENCED_THINK, /* a </think> in a code fence */
        UNKNOWN_YET,  /* only more text can tell */
    } is;
    size_t end;           /* the offset after it, unless it is a call */
    call_opening opening; /* of a CALL or a DRAFT */
} sight;

scanner scanner_begin(const markup_options *options, bool thinking, span before)
{
    scanner s = {options, thinking, .has_text = span_trim(before).size > 0};
    prose_add(&s.prose, before);
    return s;
}

static prose_place place_of(const scanner *s)
{
    if (s->after_call && s->doubt.kind == NO_DOUBT)
        return IN_THE_OPEN;
    return s->has_text ? prose_place_now(&s->prose) : IN_THE_OPEN;
}

/* Whether the answer's JSON has begun. Any tag from there on is part of one of its strings. */
static bool is_in_document(const scanner *s)
{
    return s->options->document && !s->thinking && s->has_text;
}

bool scanner_is_in_the_open(const scanner *s, span text)
{
    span unread = span_from(text, s->at);
    /* A </think> is settled only by what follows it. */
    if (s->thinking)
        return s->doubt.kind == NO_DOUBT && span_is(span_trim(unread), TAG_END_THINK);
    return !span_trim(unread).size && !s->in_call && s->doubt.kind == NO_DOUBT && !is_in_document(s) &&
           place_of(s) <= AFTER_SENTENCE;
}

bool scanner_expects_call(const scanner *s, span text)
{
    prose_place place = place_of(s);
    return span_starts_with(span_from(text, s->at), span_of(TAG_CALL)) && !s->in_call &&
           s->doubt.kind == NO_DOUBT && !(s->thinking && s->has_text) && !is_in_document(s) &&
           place <= AFTER_SENTENCE;
}

/* Looking at a tag. */

/* Whether the text after a </think> reads as the rest of a sentence or a quotation. A real </think> is
 * followed by the start of an answer. */
static bool think_tag_is_quoted(const scanner *s, lookahead after)
{
    prose_place place = place_of(s);
    if (place == IN_THE_OPEN)
        return false;
    int next = look_byte(after);
    if (next > 0 && strchr(",;)]'\\|", next))
        return true;
    if (next == '`' || next == '"')
        return place == IN_QUOTATION;
    if (next != NO_BYTE)
        after.at++;
    if (next == '.' || next == ':')
        return is_blank(look_byte(after)) || place == IN_QUOTATION;
    if (next == ' ')
        return place != AFTER_SENTENCE || (look_byte(after) > 0 && islower(look_byte(after)));
    return place == IN_QUOTATION && next != NO_BYTE && s->speaks_of_thinking;
}

/* This and see_in_answer look at a '<'. They leave `seen` as TEXT unless it is more. */
static void see_in_reasoning(const scanner *s, lookahead *l, text_end end, sight *seen)
{
    if (look_take(l, TAG_END_THINK)) {
        if (place_of(s) == IN_FENCE)
            seen->is = FENCED_THINK;
        else if (!think_tag_is_quoted(s, *l))
            seen->is = END_OF_REASONING;
    } else if (look_take(l, TAG_THINK)) {
        seen->is = s->has_text ? TEXT : STRAY_TAG; /* an echo of the prompt's */
    } else if (s->doubt.kind == DOUBT_IN_REASONING) {
        if (span_ends_with(span_trim_right(span_head(l->text, l->at)), span_of(TAG_END_CALL)) &&
            look_take(l, TAG_END_TURN))
            seen->is = END_OF_TURN;
    } else if (s->doubt.kind == NO_DOUBT && place_of(s) <= AFTER_SENTENCE && look_sees(*l, TAG_CALL) &&
               call_opens(*l, end, s->options, &seen->opening)) {
        seen->is = s->has_text ? DRAFT : CALL;
    }
}

static void see_call(const scanner *s, lookahead *l, text_end end, sight *seen)
{
    prose_place place = place_of(s);
    /* The first of these two tags is a sentence's last word, and only the second opens a call. */
    if (place > AFTER_SENTENCE && look_sees(*l, TAG_CALL "\n" TAG_CALL))
        return;
    if (!call_opens(*l, end, s->options, &seen->opening)) {
        /* A limit fell inside the name. */
        if (end == TEXT_CUT && *l->starved && scanner_expects_call(s, l->text)) {
            seen->is = STRAY_TAG;
            l->at = l->text.size;
        }
        return;
    }
    /* As in "Calls look like <tool_call>name</tool_call>": an unknown name without arguments, in
     * a sentence. */
    bool is_example = (place == IN_SENTENCE || place == IN_QUOTATION) && !seen->opening.tool &&
                      !seen->opening.has_arguments && !s->has_called && s->doubt.kind == NO_DOUBT;
    seen->is = is_example ? TEXT : CALL;
}

static void see_in_answer(const scanner *s, lookahead *l, text_end end, sight *seen)
{
    bool is_open = place_of(s) <= AFTER_SENTENCE && s->doubt.kind == NO_DOUBT;
    if (s->doubt.kind != DOUBT_IN_FENCE &&
        (s->after_call || (place_of(s) == IN_THE_OPEN && !s->speaks_of_turns)) && look_take(l, TAG_END_TURN))
        seen->is = END_OF_TURN;
    else if (s->after_call && look_take(l, TAG_END_CALL))
        seen->is = STRAY_TAG;
    else if (look_take(l, TAG_THINK)) /* the model can open its reasoning again, or close it twice */
        seen->is = s->has_text ? TEXT : STRAY_TAG;
    else if (look_take(l, TAG_END_THINK))
        seen->is = is_open && !s->speaks_of_thinking && !think_tag_is_quoted(s, *l) ? STRAY_TAG : TEXT;
    else if (!look_take(l, TAG_TURN) && look_sees(*l, TAG_CALL))
        see_call(s, l, end, seen);
}

/* Besides tags, it finds a call that lacks its <tool_call>, where a sentence or a line could start. */
static sight see(const scanner *s, reply_text in)
{
    char byte = in.text.data[s->at];
    bool starved = false;
    lookahead l = {in.text, s->at, &starved};
    sight seen = {TEXT};
    if (is_in_document(s))
        return (sight){TEXT, in.text.size};
    if (byte == '<' && s->thinking && s->doubt.kind != DOUBT_IN_SENTENCE)
        see_in_reasoning(s, &l, in.end, &seen);
    else if (byte == '<')
        see_in_answer(s, &l, in.end, &seen);
    else if (!s->thinking && !s->options->document && s->doubt.kind == NO_DOUBT &&
             is_name_byte((unsigned char)byte) && (s->after_call || prose_at_break(&s->prose)) &&
             call_opens(l, in.end, s->options, &seen.opening))
        seen.is = CALL;
    if (starved && in.end == TEXT_GOES_ON)
        seen.is = UNKNOWN_YET;
    seen.end = l.at > s->at ? l.at : s->at + 1;
    return seen;
}

/* Doubts. While there is one, calls are read without being reported. */

static void begin_doubt(scanner *s, doubt_kind kind)
{
    s->doubt.kind = kind;
    s->doubt.start = s->doubt.call_start = s->at;
    s->doubt.prose = s->prose;
}

/* Moves on to `end`, over text. Unless it is in a document, that is one byte or one tag. */
static void take_text(scanner *s, span text, size_t end)
{
    assert(s->at < end && end <= text.size);
    span taken = span_from(span_head(text, end), s->at);
    bool is_solid = taken.size > 1 || !is_blank(taken.data[0]);
    prose_add(&s->prose, taken);
    s->at = end;
    s->has_text |= is_in_document(s) || is_solid;
    s->after_call &= !is_solid;
    s->speaks_of_thinking |= span_is(taken, TAG_THINK);
    s->speaks_of_turns |= span_is(taken, TAG_TURN);
}

/* Goes back to the start of the last call in doubt, which has turned out to be text, and passes its
 * first byte. */
static void reread_as_text(scanner *s, span text)
{
    s->at = s->doubt.call_start;
    s->prose = s->doubt.prose;
    s->doubt.kind = NO_DOUBT;
    s->in_call = false;
    take_text(s, text, s->at + 1);
}

/* Starts afresh at `at`, outside the reasoning, and reports that. */
static bool begin_answer(scanner *s, size_t at, finding *out)
{
    *s = (scanner){s->options, .at = at, .reported = at};
    *out = (finding){FOUND_ANSWER, at, at};
    return true;
}

/* Goes back to where the doubt began. Returns whether that ends the reasoning, which it then reports. */
static bool reread_as_markup(scanner *s, finding *out)
{
    size_t start = s->doubt.start;
    assert(s->doubt.kind != NO_DOUBT);
    if (s->doubt.kind == DOUBT_FENCED_THINK)
        start += strlen(TAG_END_THINK);
    if (s->thinking)
        return begin_answer(s, start, out);
    s->at = start;
    s->prose = (prose){0}; /* so that the call is in the open this time */
    s->doubt.kind = NO_DOUBT;
    s->in_call = s->after_call = false;
    return false;
}

static void begin_call(scanner *s, call_opening opening)
{
    s->doubt.call_start = s->at;
    s->doubt.prose = s->prose;
    s->call = call_begin(opening);
    s->in_call = true;
}

/* Settles a doubt where the text ends. Returns whether it reports something. */
static bool settle(scanner *s, reply_text in, text_end end, finding *out)
{
    if (s->doubt.kind == DOUBT_AFTER_SENTENCE)
        return reread_as_markup(s, out);
    if (end == TEXT_CUT || (s->doubt.kind == DOUBT_IN_FENCE && !prose_in_fence(&s->prose)) ||
        (s->doubt.kind == DOUBT_FENCED_THINK && !prose_in_fence(&s->prose))) {
        s->doubt.kind = NO_DOUBT;
        s->after_call = false;
        return false;
    }
    if (s->doubt.kind != DOUBT_IN_REASONING)
        return reread_as_markup(s, out);
    /* The reasoning never closed. Its calls count if nothing follows them. */
    call_opening opening;
    s->at = s->doubt.start;
    s->prose = s->doubt.prose;
    s->doubt.kind = DOUBT_IN_SENTENCE;
    if (call_opens((lookahead){in.text, s->at, &(bool){false}}, in.end, s->options, &opening))
        begin_call(s, opening);
    else
        reread_as_text(s, in.text);
    return false;
}

/* Reads on in a call that is in doubt. False if it needs more text. */
static bool pass_call(scanner *s, reply_text in)
{
    finding unused;
    while (call_next(&s->call, s->options, in, &unused))
        continue;
    if (s->call.place != AFTER_CALL && in.end == TEXT_GOES_ON)
        return false;
    if (s->call.place == AFTER_CALL && !s->call.is_unbalanced) {
        prose_add(&s->prose, span_of(TAG_END_CALL));
        s->at = s->call.at;
        s->in_call = false;
        s->after_call = true;
    } else if (s->doubt.kind == DOUBT_AFTER_SENTENCE) {
        reread_as_markup(s, &unused);
    } else {
        reread_as_text(s, in.text);
    }
    return true;
}

/* Takes text up to `end`, which can settle a doubt. The end of the line shows that a call after a sentence
 * was one. A fence that closes, or words after a call in the answer, show that it was text. */
static void weigh_text(scanner *s, span text, size_t end)
{
    doubt_kind kind = s->doubt.kind;
    if (kind == DOUBT_AFTER_SENTENCE && text.data[s->at] == '\n') {
        reread_as_markup(s, &(finding){0});
        return;
    }
    take_text(s, text, end);
    bool is_text = kind == DOUBT_IN_FENCE || kind == DOUBT_FENCED_THINK
                       ? !s->prose.fence_mark
                       : kind != DOUBT_IN_REASONING && !s->after_call;
    if (kind != NO_DOUBT && is_text) {
        s->doubt.kind = NO_DOUBT;
        s->after_call = false;
    }
}

static doubt_kind doubt_of_call(const scanner *s)
{
    switch (place_of(s)) {
    case IN_THE_OPEN: return NO_DOUBT;
    case AFTER_SENTENCE: return DOUBT_AFTER_SENTENCE;
    case IN_FENCE: return DOUBT_IN_FENCE;
    default: return DOUBT_IN_SENTENCE;
    }
}

/* Acting on what was seen. All text before it has been reported, unless there is a doubt. */

static bool act_on_call(scanner *s, call_opening opening, finding *out)
{
    if (s->doubt.kind == DOUBT_AFTER_SENTENCE)
        return reread_as_markup(s, out);
    if (s->doubt.kind == NO_DOUBT && s->thinking)
        return begin_answer(s, s->at, out);
    if (s->doubt.kind == NO_DOUBT)
        begin_doubt(s, doubt_of_call(s));
    begin_call(s, opening);
    if (s->doubt.kind != NO_DOUBT)
        return false;
    s->has_called = true;
    *out = (finding){FOUND_CALL, opening.name_start, opening.name_end, opening.tool};
    return true;
}

/* Returns whether it has filled `out`, as does act_on_call. */
static bool act_on(scanner *s, reply_text in, sight seen, finding *out)
{
    switch (seen.is) {
    case CALL: return act_on_call(s, seen.opening, out);
    case END_OF_REASONING: return begin_answer(s, seen.end, out);
    case END_OF_TURN:
        if (s->doubt.kind != NO_DOUBT)
            return settle(s, in, TEXT_ENDED, out);
        s->is_done = true;
        *out = (finding){FOUND_TURN_END, s->at, seen.end};
        return true;
    case STRAY_TAG:
        s->at = seen.end;
        s->reported = s->doubt.kind == NO_DOUBT ? s->at : s->reported;
        return false;
    default:
        assert(seen.is == DRAFT || seen.is == FENCED_THINK);
        if (s->doubt.kind == NO_DOUBT)
            begin_doubt(s, seen.is == DRAFT ? DOUBT_IN_REASONING : DOUBT_FENCED_THINK);
        take_text(s, in.text, seen.end);
        return false;
    }
}

static bool report_text(scanner *s, finding *out)
{
    if (s->doubt.kind != NO_DOUBT || s->reported == s->at)
        return false;
    *out = (finding){s->thinking ? FOUND_REASONING : FOUND_CONTENT, s->reported, s->at};
    s->reported = s->at;
    return true;
}

static bool next_in_call(scanner *s, reply_text in, finding *out)
{
    if (!call_next(&s->call, s->options, in, out))
        return false;
    if (out->kind == FOUND_CALL_END) {
        s->at = s->reported = s->call.at;
        s->prose = (prose){0};
        s->in_call = false;
        s->after_call = true;
    }
    return true;
}

bool scanner_next(scanner *s, reply_text in, finding *out)
{
    assert(s->at <= in.text.size);
    while (!s->is_done) {
        if (scanner_is_in_call(s))
            return next_in_call(s, in, out);
        if (s->in_call) {
            if (!pass_call(s, in))
                return false;
            continue;
        }
        if (s->at == in.text.size) {
            if (s->doubt.kind == NO_DOUBT || in.end == TEXT_GOES_ON)
                return report_text(s, out);
            if (settle(s, in, in.end, out))
                return true;
            continue;
        }
        sight seen = see(s, in);
        if (seen.is == TEXT) {
            weigh_text(s, in.text, seen.end);
            continue;
        }
        /* A later </think> shows that what was in doubt was reasoning. */
        if (seen.is == END_OF_REASONING || (seen.is == FENCED_THINK && s->doubt.kind == DOUBT_IN_REASONING))
            s->doubt.kind = NO_DOUBT;
        if (report_text(s, out))
            return true;
        if (seen.is == UNKNOWN_YET)
            return false;
        if (act_on(s, in, seen, out))
            return true;
    }
    return false;
}
