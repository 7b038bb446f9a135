/* call.c - reads a call, and decides what each tag inside a value means. A well-formed call is
 *
 *   <tool_call>name<arg_key>key</arg_key><arg_value>value</arg_value>...</tool_call>
 *
 * Here an "opener" is <arg_value> and a "closer" is </arg_value>. next_argument reads up to a value's first
 * byte, and next_in_value reads on to each '<', which read_tag explains. A conclusion that ran into the end
 * of the text is thrown away while more can come (lookahead.h), so what a scanner notes about a value must
 * not rest on one. */
#include "chat/markup/call.h"

#include "chat/markup/argument.h"

#include <assert.h>
#include <ctype.h>

static span between(span text, size_t start, size_t end)
{
    assert(start <= end && end <= text.size);
    return (span){text.data + start, end - start};
}

static bool is_declared(const declared_tool *tool, span key)
{
    return tool && argument_is_declared(tool->schema, key);
}

static bool is_name(span text)
{
    for (size_t i = 0; i < text.size; i++)
        if (!is_name_byte((unsigned char)text.data[i]))
            return false;
    return text.size > 0;
}

/* Keys. */

typedef struct {
    size_t start, end;   /* of the key's own text */
    bool opened, closed; /* it has <arg_key>; it has </arg_key> */
    bool has_value_tag;  /* <arg_value> follows */
} key_markup;

static bool sees_call_tag(lookahead l)
{
    return look_sees(l, "<arg_") || look_sees(l, "</arg_") || look_sees(l, TAG_CALL) ||
           look_sees(l, TAG_END_CALL);
}

/* Takes a key and its tags, up to the value's first byte. With one of its tags missing, it must look like a
 * key and have a value; with both missing, it must be declared. */
static bool take_key(lookahead *from, const declared_tool *tool, key_markup *key)
{
    lookahead l = *from;
    *key = (key_markup){.opened = look_take_repeated(&l, TAG_KEY)};
    l = key->opened ? l : look_past_blanks(l);
    key->start = l.at;
    /* After <arg_key>, anything up to the next tag is the key. Without it, only a name can be. */
    for (;; l.at++) {
        int byte = look_byte(l);
        if (byte <= 0 || l.at - key->start == LONGEST_NAME)
            break;
        if (key->opened ? byte == '<' && sees_call_tag(l) : !is_name_byte(byte))
            break;
    }
    key->end = l.at;
    key->closed = look_take_repeated(&l, TAG_END_KEY);
    key->has_value_tag = look_take_spaced(&l, TAG_VALUE);
    span name = span_trim_right(between(l.text, key->start, key->end));
    bool fits = key->opened && key->closed;
    if (!fits && key->has_value_tag)
        fits = is_declared(tool, name) || ((key->opened || key->closed) && is_name(name));
    if (!fits && key->opened && name.size == 0)
        fits = look_sees(l, TAG_END_CALL);
    if (fits)
        *from = l;
    return fits;
}

static bool sees_key(lookahead l, const declared_tool *tool)
{
    return take_key(&l, tool, &(key_markup){0});
}

/* Openings. */

/* Whether only white space is left before the model ends its turn, with a token or by spelling the tag. */
static bool ends_turn(lookahead l, text_end end)
{
    l = look_past_blanks(l);
    return (look_byte(l) == NO_BYTE && end == TEXT_ENDED) || look_sees(l, TAG_END_TURN);
}

/* Whether what follows a name shows that it is a call's. `is_tagged` says that <tool_call> came before the
 * name; without that, only a key with all its tags will do. Sets the opening's `has_arguments`. */
static bool goes_on_as_call(lookahead l, text_end end, bool is_tagged, call_opening *opening)
{
    key_markup key;
    bool starved = false;
    lookahead after = {l.text, l.at, &starved};
    bool has_key = take_key(&after, opening->tool, &key);
    *l.starved |= starved;
    opening->has_arguments = true;
    if (has_key && key.opened)
        return is_tagged || (key.closed && key.has_value_tag);
    if (!is_tagged)
        return false;
    if (has_key) /* without <arg_key>, only white space or the schema can say where the name ends */
        return key.start > l.at || is_declared(opening->tool, between(l.text, key.start, key.end));
    if (look_sees_spaced(l, TAG_VALUE) || (key.opened && starved && end != TEXT_GOES_ON))
        return true;
    opening->has_arguments = false;
    return look_sees_spaced(l, TAG_END_CALL) || ends_turn(l, end) ||
           (opening->tool && look_sees_spaced(l, TAG_CALL));
}

/* Whether a call to a declared tool starts here. Of several names that fit, it takes the longest. */
static bool opens_declared(lookahead l, text_end end, const markup_options *o, bool is_tagged,
                           call_opening *out)
{
    int first = look_byte(l);
    *out = (call_opening){0};
    for (int i = 0; i < o->tool_count; i++) {
        lookahead after = l;
        call_opening one = {&o->tools[i], l.at, l.at + o->tools[i].name.size};
        if ((unsigned char)one.tool->name.data[0] == first && one.name_end > out->name_end &&
            look_take_span(&after, one.tool->name) && goes_on_as_call(after, end, is_tagged, &one))
            *out = one;
    }
    return out->tool != NULL;
}

bool call_opens(lookahead l, text_end end, const markup_options *o, call_opening *out)
{
    bool is_tagged = look_sees(l, TAG_CALL) && look_take_repeated(&l, TAG_CALL);
    bool is_spaced = is_tagged && look_byte(l) == ' '; /* as in "<tool_call> and </tool_call>" */
    l = is_tagged ? look_past_blanks(l) : l;
    if (opens_declared(l, end, o, is_tagged, out))
        return true;
    int first = look_byte(l);
    if (!is_tagged || !(first >= 0x80 || first == '_' || (first > 0 && isalnum(first))))
        return false;
    *out = (call_opening){NULL, l.at};
    while (l.at - out->name_start < LONGEST_NAME && is_name_byte(look_byte(l)))
        l.at++;
    out->name_end = l.at;
    return goes_on_as_call(l, end, true, out) && (!is_spaced || look_sees_spaced(l, TAG_KEY));
}

call_scanner call_begin(call_opening opening)
{
    return (call_scanner){opening.tool, BETWEEN_ARGUMENTS, opening.name_end, opening.name_end};
}

/* Values. */

/* The question of what one tag in a value means. The tag is at the scanner's `at`; `look` reads on from
 * there, and is left where the scanner is to go on. */
typedef struct {
    call_scanner *scanner;
    const markup_options *options;
    text_end end;
    lookahead look;
} inquiry;

typedef enum {
    IS_TEXT,    /* the value goes on, and includes all up to the inquiry's place */
    IS_SURPLUS, /* a doubled <arg_value>; the value starts at the inquiry's place */
    ENDS_VALUE, /* what comes between arguments starts at the inquiry's place */
} tag_meaning;

/* Takes only the first byte, so that the rest is looked at afresh. */
static tag_meaning as_text(inquiry *q)
{
    q->look.at = q->scanner->at + 1;
    return IS_TEXT;
}

/* Whether a </arg_value> that ends here is before another argument or the call's end. */
static bool fits_as_closer(lookahead l, const declared_tool *tool, text_end end)
{
    return look_sees_spaced(l, TAG_END_CALL) || sees_key(l, tool) || ends_turn(l, end) ||
           look_sees_spaced(l, TAG_CALL);
}

/* Takes one step at a '<'. True if it is the </arg_value> to spare. */
static bool search_step(const inquiry *q, closer_search *search, bool *starved)
{
    lookahead l = {q->look.text, search->at, starved};
    int before = (unsigned char)l.text.data[l.at - 1];
    if (look_take(&l, TAG_END_KEY)) {
        if (look_sees_spaced(l, TAG_VALUE))
            search->depth++;
    } else if (look_take(&l, TAG_END_VALUE)) {
        if (search->depth == 0)
            return fits_as_closer(l, q->scanner->tool, q->end);
        bool is_quoted = is_quote_mark(before) && look_byte(l) == before;
        if (!is_quoted)
            search->depth--;
    }
    return false;
}

/* Whether the text from the inquiry's place has a </arg_value> more than it needs, once `depth` values have
 * closed. If so, all before that one is text. If not, it is starved, since more text could bring one. The
 * scanner keeps the search's progress, so that each new token costs only its own bytes. */
static bool has_spare_closer(inquiry *q, int depth)
{
    call_scanner *s = q->scanner;
    span text = q->look.text;
    if (*q->look.starved && q->end == TEXT_GOES_ON) /* the question itself may change */
        return false;
    if (s->search.cause != s->at)
        s->search = (closer_search){s->at, q->look.at, depth};
    for (; s->search.at < text.size; s->search.at++) {
        closer_search next = s->search;
        bool starved = false;
        bool found = text.data[next.at] == '<' && search_step(q, &next, &starved);
        if (starved && q->end == TEXT_GOES_ON)
            break;
        if (found) {
            s->text_until = next.at;
            return true;
        }
        s->search = next;
    }
    *q->look.starved = true;
    return false;
}

/* Like has_spare_closer, but a reply that is cut may have lost that closer, so all its rest is text. */
static bool may_have_spare_closer(inquiry *q, int depth)
{
    if (has_spare_closer(q, depth))
        return true;
    if (q->end == TEXT_CUT)
        q->scanner->text_until = q->look.text.size;
    return q->end == TEXT_CUT;
}

/* Of two </arg_value> in a row, whether the first is the value's own text. The doubling is a slip unless
 * the value would be empty, has an opener, or leads up to the tag with a space or a mark of quotation or of
 * a pattern. */
static bool ends_with_its_own_closer(const call_scanner *s, span text)
{
    return s->at == s->value_start || s->has_opener ||
           (text.data[s->at - 1] && strchr(" \"'`*?+|()\\", text.data[s->at - 1]));
}

/* The inquiry is just past a </arg_value>. That ends the value if an argument or the end of the
 * call follows. */
static tag_meaning read_closer(inquiry *q)
{
    call_scanner *s = q->scanner;
    lookahead *l = &q->look;
    if (look_sees_spaced(*l, TAG_END_VALUE) && ends_with_its_own_closer(s, l->text))
        return as_text(q);
    look_take_repeated(l, TAG_END_VALUE);
    size_t after = l->at;
    bool closes;
    if (look_take_repeated(l, TAG_END_CALL)) {
        /* Text can follow a call, but seldom does. It follows a quoted one. */
        bool looks_quoted = is_quote_mark(look_byte(*l)) || look_byte(*l) == '\\';
        closes = ends_turn(*l, q->end) || look_sees_spaced(*l, TAG_CALL) ||
                 !(has_spare_closer(q, 0) || s->is_unbalanced || (looks_quoted && q->end == TEXT_CUT));
    } else {
        closes = sees_key(*l, s->tool) || ends_turn(*l, q->end) ||
                 (look_sees_spaced(*l, TAG_CALL) &&
                  call_opens(look_past_blanks(*l), q->end, q->options, &(call_opening){0})) ||
                 (*l->starved && q->end != TEXT_GOES_ON);
    }
    l->at = after;
    if (closes)
        return ENDS_VALUE;
    s->has_closer |= !*l->starved || q->end != TEXT_GOES_ON;
    return as_text(q);
}

/* The inquiry is just past an <arg_value>. That is text, unless it is the value's very start, has no closer
 * of its own, and is not followed as a tag that is spoken of would be. */
static tag_meaning read_opener(inquiry *q)
{
    call_scanner *s = q->scanner;
    int next = look_byte(q->look);
    bool is_first = s->at == s->value_start;
    bool is_quoted = !is_first && is_quote_mark(next) && q->look.text.data[s->at - 1] == next;
    if (!is_quoted && !may_have_spare_closer(q, 1) && is_first && !(next > 0 && strchr(" <(|\\", next)))
        return IS_SURPLUS;
    s->has_opener |= !*q->look.starved || q->end != TEXT_GOES_ON;
    return as_text(q);
}

/* Whether this key has come earlier in the call, or is the current one. */
static bool was_given(const call_scanner *s, span text, span key)
{
    for (span rest = between(text, s->start, s->value_start);;) {
        size_t at = span_find(rest, span_of(TAG_KEY));
        if (at == SPAN_NOT_FOUND)
            return false;
        rest = span_from(rest, at + strlen(TAG_KEY));
        if (span_starts_with(rest, key) && span_starts_with(span_from(rest, key.size), span_of("<")))
            return true;
    }
}

/* For any other tag. The value ends without its </arg_value> if the call's end or a new, declared argument
 * starts here, and no closer is to spare later. */
static tag_meaning read_unannounced(inquiry *q)
{
    call_scanner *s = q->scanner;
    lookahead *l = &q->look;
    size_t start = l->at;
    key_markup key;
    bool ends = false;
    if (look_take(l, TAG_END_CALL)) {
        ends = (ends_turn(*l, q->end) || look_sees_spaced(*l, TAG_CALL)) && !may_have_spare_closer(q, 0) &&
               !s->has_opener;
    } else if (look_sees(*l, TAG_KEY) && take_key(l, s->tool, &key) && key.closed && key.has_value_tag) {
        span name = between(l->text, key.start, key.end);
        if (may_have_spare_closer(q, 1) || (*l->starved && q->end == TEXT_GOES_ON))
            return as_text(q);
        ends = is_declared(s->tool, name) && !was_given(s, l->text, name);
        s->is_unbalanced |= !ends || s->has_closer;
    }
    l->at = start;
    /* After a </arg_value> that did not fit, the value could end in two places. */
    return ends && !s->has_closer ? ENDS_VALUE : as_text(q);
}

static tag_meaning read_tag(inquiry *q)
{
    if (look_take(&q->look, TAG_END_VALUE))
        return read_closer(q);
    if (look_take(&q->look, TAG_VALUE))
        return read_opener(q);
    if (q->options->loose && look_take(&q->look, "\n") && !look_sees(q->look, "<"))
        return as_text(q);
    return read_unannounced(q);
}

/* Gives the value's text that is not reported yet. False if there is none. */
static bool report_value(call_scanner *s, finding *out)
{
    *out = (finding){FOUND_VALUE, s->reported, s->at};
    s->reported = s->at;
    return out->end > out->start;
}

static bool next_in_value(call_scanner *s, const markup_options *o, reply_text in, finding *out)
{
    while (s->at < in.text.size) {
        char byte = in.text.data[s->at];
        if (s->at < s->text_until || !(byte == '<' || (byte == '\n' && o->loose))) {
            s->at++;
            continue;
        }
        if (report_value(s, out))
            return true;
        bool starved = false;
        inquiry q = {s, o, in.end, {in.text, s->at, &starved}};
        tag_meaning meaning = read_tag(&q);
        if (starved && in.end == TEXT_GOES_ON)
            return false;
        *out = (finding){FOUND_VALUE_END, s->at, q.look.at};
        s->at = q.look.at;
        if (meaning == IS_SURPLUS)
            s->value_start = s->reported = s->at;
        if (meaning == ENDS_VALUE) {
            s->place = BETWEEN_ARGUMENTS;
            return true;
        }
    }
    return report_value(s, out);
}

/* Between arguments. */

/* Whether an argument says nothing, and so is skipped: a key without a value, or an empty key with an empty
 * value, whose closer it then takes. */
static bool is_idle(lookahead *l, key_markup key)
{
    if (!key.has_value_tag)
        return look_sees_spaced(*l, TAG_KEY) || look_sees_spaced(*l, TAG_END_CALL) ||
               (key.start == key.end && look_sees_spaced(*l, TAG_CALL));
    return span_trim(between(l->text, key.start, key.end)).size == 0 && look_take_spaced(l, TAG_END_VALUE);
}

static bool next_argument(call_scanner *s, const markup_options *o, reply_text in, finding *out)
{
    bool starved = false, has_key;
    lookahead l = {in.text, s->at, &starved};
    key_markup key;
    do {
        has_key = take_key(&l, s->tool, &key);
        /* A value directly after the name gets an empty key. */
        if (!has_key && l.at == s->start && look_take_spaced(&l, TAG_VALUE)) {
            key = (key_markup){l.at, l.at, .has_value_tag = true};
            has_key = true;
        }
    } while (has_key && is_idle(&l, key));
    if (has_key && !key.has_value_tag && o->loose)
        look_take(&l, "\n");
    /* A call whose arguments are all closed lacks only its last tag. */
    bool ends = !has_key &&
                (look_take_spaced(&l, TAG_END_CALL) || look_sees_spaced(l, TAG_CALL) || ends_turn(l, in.end));
    if ((starved && in.end == TEXT_GOES_ON) || !(has_key || ends))
        return false;
    *s = (call_scanner){.tool = s->tool,
                        .place = ends ? AFTER_CALL : IN_VALUE,
                        .start = s->start,
                        .at = l.at,
                        .value_start = l.at,
                        .reported = l.at,
                        .is_unbalanced = s->is_unbalanced};
    *out = ends ? (finding){FOUND_CALL_END, l.at, l.at} : (finding){FOUND_KEY, key.start, key.end};
    return true;
}

bool call_next(call_scanner *s, const markup_options *o, reply_text in, finding *out)
{
    return s->place == IN_VALUE ? next_in_value(s, o, in, out)
                                : s->place == BETWEEN_ARGUMENTS && next_argument(s, o, in, out);
}
