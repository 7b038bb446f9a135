/* call_mask.c - a state machine over a call's tags, which runs beside the value for as long as both can be
 * right.
 *
 * Between values only `rest` is alive, and each byte must be the markup's next. Inside a value `value` takes
 * every byte. At a '<' it is copied to `rest`, which closes the value and follows the markup from there. */
#include "chat/constraint/call_mask.h"

#include "chat/markup/markup.h"

#include <assert.h>

#define MOST_SPACES 4 /* before a tag */
/* This much of a tag is taken for the tag: "</arg_" in a value, and "<arg" or "</to" after </arg_value>. */
#define PLAIN_CLOSER 6
#define PLAIN_NEXT_TAG 4

/* In the order in which they follow a value. */
typedef enum {
    NO_MARKUP,    /* inside a value */
    IN_END_VALUE, /* </arg_value> */
    IN_NEXT_TAG,  /* <arg_key> or </tool_call>, which the second byte decides */
    IN_KEY,
    IN_END_KEY,   /* </arg_key> */
    IN_VALUE_TAG, /* <arg_value> */
    CALL_IS_OVER,
} phase;

enum { DOUBLE_QUOTE = 1, BACKTICK = 2, SINGLE_QUOTE = 4 };

static void enter(call_mask *m, phase next, const char *tag)
{
    m->at.phase = (unsigned char)next;
    m->at.tag = tag;
    m->at.spelled = m->at.spaces = 0;
}

bool call_mask_begin(call_mask *m, const schema_set *set, int node, bool steered)
{
    m->rest.json.at.steered = steered;
    memset(&m->at, 0, sizeof m->at);
    m->at.rest_fits = arguments_begin(&m->rest, set, node);
    enter(m, IN_NEXT_TAG, TAG_KEY);
    return m->at.rest_fits;
}

void call_mask_copy(call_mask *to, const call_mask *from)
{
    to->at = from->at;
    if (from->at.value_fits)
        arguments_copy(&to->value, &from->value);
    if (from->at.rest_fits)
        arguments_copy(&to->rest, &from->rest);
}

void call_mask_free(call_mask *m)
{
    arguments_free(&m->value);
    arguments_free(&m->rest);
}

void call_mask_steer(call_mask *m)
{
    arguments_steer(&m->value);
    arguments_steer(&m->rest);
    /* The model has closed its value. Whatever it is made to write now must not end up inside. */
    if (m->at.rest_fits && m->at.phase > IN_END_VALUE)
        m->at.value_fits = false;
}

static void finish_tag(call_mask *m)
{
    switch (m->at.phase) {
    case IN_END_VALUE: enter(m, IN_NEXT_TAG, TAG_KEY); break;
    case IN_NEXT_TAG: enter(m, m->at.tag[1] == '/' ? CALL_IS_OVER : IN_KEY, NULL); break;
    case IN_END_KEY: enter(m, IN_VALUE_TAG, TAG_VALUE); break;
    default: enter(m, NO_MARKUP, NULL);
    }
}

/* A '<' ends the key, and is the first byte of </arg_key>. */
static void feed_key(call_mask *m, span byte)
{
    if (span_is(byte, "<")) {
        m->at.rest_fits = m->at.rest_fits && arguments_open_value(&m->rest);
        enter(m, IN_END_KEY, TAG_END_KEY);
        m->at.spelled = 1;
    } else if (m->at.rest_fits) {
        m->at.spelled++;
        m->at.rest_fits = m->at.spelled <= LONGEST_NAME && arguments_feed(&m->rest, byte);
    }
}

/* False if the byte is not the markup's next. Whether the arguments still fit is in `rest_fits`. */
static bool feed_markup(call_mask *m, span text)
{
    char byte = text.data[text.size - 1];
    if (m->at.phase == IN_KEY) {
        feed_key(m, (span){&byte, 1});
        return true;
    }
    if (m->at.spelled == 0 && (byte == ' ' || byte == '\n') && m->at.phase != IN_END_VALUE)
        return m->at.spaces++ < MOST_SPACES;
    if (m->at.phase == IN_NEXT_TAG && m->at.spelled == 1) {
        m->at.tag = byte == '/' ? TAG_END_CALL : TAG_KEY;
        m->at.rest_fits = m->at.rest_fits && byte == m->at.tag[1] &&
                          (byte == '/' ? arguments_end(&m->rest) : arguments_open_key(&m->rest));
    }
    if (byte != m->at.tag[m->at.spelled])
        return false;
    m->at.spelled++;
    if (!m->at.tag[m->at.spelled])
        finish_tag(m);
    return true;
}

/* At a '<' in a value: starts `rest` as if the value ended here. */
static void try_closing(call_mask *m, span text)
{
    span value = span_from(span_head(text, text.size - 1), m->at.start);
    arguments_copy(&m->rest, &m->value);
    m->at.rest_fits = arguments_close_value(&m->rest, value, &(bool){false});
    m->at.is_quoted = (m->at.quotes & (DOUBLE_QUOTE | BACKTICK)) ||
                      ((m->at.quotes & SINGLE_QUOTE) && span_ends_with(value, span_of("'"))) ||
                      (m->value.as_json && !m->value.as_text && !m->at.rest_fits);
    enter(m, IN_END_VALUE, TAG_END_VALUE);
    m->at.spelled = 1;
}

/* Tracks which quotation marks are open on the value's line. One after a backslash does not count. */
static void note_quotes(call_mask *m, span text)
{
    assert(text.size >= 2); /* <arg_value> came before */
    char byte = text.data[text.size - 1];
    bool is_escaped = text.data[text.size - 2] == '\\';
    if (byte == '\n')
        m->at.quotes = 0;
    else if (byte == '"' && !is_escaped)
        m->at.quotes ^= DOUBLE_QUOTE;
    else if (byte == '`' && !is_escaped)
        m->at.quotes ^= BACKTICK;
    else if (byte == '\'' && !is_escaped)
        m->at.quotes ^= SINGLE_QUOTE;
}

/* Whether the value has just had tags that the parser may or may not take for text. */
static bool ends_with_doubtful_markup(const call_mask *m, span text)
{
    span value = span_from(text, m->at.start);
    if (!span_ends_with(value, span_of(">")))
        return false;
    if (span_ends_with(value, span_of(TAG_VALUE)))
        return span_ends_with(span_trim_right(span_head(value, value.size - strlen(TAG_VALUE))),
                              span_of(TAG_END_KEY));
    return m->at.phase == CALL_IS_OVER ||
           (span_ends_with(value, span_of(TAG_END_VALUE)) && m->at.phase != IN_NEXT_TAG);
}

static call_step feed_in_value(call_mask *m, span text)
{
    span byte = span_from(text, text.size - 1);
    if (m->at.phase != NO_MARKUP && !feed_markup(m, text))
        enter(m, NO_MARKUP, NULL);
    if (m->at.phase == NO_MARKUP && span_is(byte, "<"))
        try_closing(m, text);
    m->at.rest_fits &= m->at.phase != NO_MARKUP;
    /* Unless it is quoted, the value may not go on through the next tag once that has plainly begun, nor
     * through a closing tag that has come too early. */
    bool is_plain = (m->at.phase == IN_NEXT_TAG && m->at.spelled >= PLAIN_NEXT_TAG) ||
                    (m->at.phase == IN_END_VALUE && m->at.spelled >= PLAIN_CLOSER && !m->at.rest_fits);
    m->at.value_fits = !(is_plain && !m->at.is_quoted) && arguments_feed(&m->value, byte);
    note_quotes(m, text);
    if (m->at.value_fits && ends_with_doubtful_markup(m, text))
        return CALL_LETS_GO;
    if (!m->at.value_fits && !m->at.rest_fits)
        return CALL_REFUSES;
    return m->at.phase == CALL_IS_OVER ? CALL_ENDS : CALL_GOES_ON;
}

call_step call_mask_feed(call_mask *m, span text)
{
    if (m->at.value_fits)
        return feed_in_value(m, text);
    if (!feed_markup(m, text) || !m->at.rest_fits)
        return CALL_REFUSES;
    if (m->at.phase == NO_MARKUP) { /* <arg_value> is complete, and the value begins */
        arguments_copy(&m->value, &m->rest);
        m->at = (call_mask){.at = {.value_fits = true, .start = text.size}}.at;
    }
    return m->at.phase == CALL_IS_OVER ? CALL_ENDS : CALL_GOES_ON;
}

bool call_mask_end(call_mask *m)
{
    if (m->at.phase == IN_NEXT_TAG && m->at.spelled == 0)
        return m->at.rest_fits && arguments_end(&m->rest);
    /* To go on with a text that the model has left would be to make up its end. */
    return m->at.value_fits && m->value.as_text && !m->value.text.at.steered;
}
