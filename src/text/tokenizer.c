/* tokenizer.c - splits text as the reference tokenizer does, and gives the pieces to bpe.c.
 *
 * Text is cut three times: at the added tokens (encode_added), before each run of line breaks (encode_lines),
 * and into words by a pattern (encode_words). No merge crosses a cut. */
#include "text/tokenizer.h"

#include "base/utf8.h"
#include "text/bpe.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <assert.h>
#include <pcre2.h>
#include <stdlib.h>

/* The classes of the reference tokenizer, which follows Unicode 16. PCRE2 before 10.45 knows only Unicode 14
 * or 15, so the letters and numbers added since 14 are listed; and its \s takes U+180E, so that is spelled
 * out. */
#define LETTER                                                                                               \
    "\\p{L}"                                                                                                 \
    "\\x{1C89}-\\x{1C8A}\\x{A7CB}-\\x{A7CD}\\x{A7DA}-\\x{A7DC}\\x{105C0}-\\x{105F3}"                         \
    "\\x{10D4A}-\\x{10D65}\\x{10D6F}-\\x{10D85}\\x{10EC2}-\\x{10EC4}\\x{1123F}-\\x{11240}"                   \
    "\\x{11380}-\\x{11389}\\x{1138B}\\x{1138E}\\x{11390}-\\x{113B5}\\x{113B7}\\x{113D1}\\x{113D3}"           \
    "\\x{11BC0}-\\x{11BE0}\\x{11F02}\\x{11F04}-\\x{11F10}\\x{11F12}-\\x{11F33}\\x{1342F}"                    \
    "\\x{13441}-\\x{13446}\\x{13460}-\\x{143FA}\\x{16100}-\\x{1611D}\\x{16D40}-\\x{16D6C}\\x{18CFF}"         \
    "\\x{1B132}\\x{1B155}\\x{1DF25}-\\x{1DF2A}\\x{1E030}-\\x{1E06D}\\x{1E4D0}-\\x{1E4EB}"                    \
    "\\x{1E5D0}-\\x{1E5ED}\\x{1E5F0}\\x{2B739}\\x{2EBF0}-\\x{2EE5D}\\x{31350}-\\x{323AF}"
#define NUMBER                                                                                               \
    "\\p{N}"                                                                                                 \
    "\\x{10D40}-\\x{10D49}\\x{116D0}-\\x{116E3}\\x{11BF0}-\\x{11BF9}\\x{11F50}-\\x{11F59}"                   \
    "\\x{16130}-\\x{16139}\\x{16D70}-\\x{16D79}\\x{1CCF0}-\\x{1CCF9}\\x{1D2C0}-\\x{1D2D3}"                   \
    "\\x{1E4F0}-\\x{1E4F9}\\x{1E5F1}-\\x{1E5FA}"
#define SPACE "\\t-\\r\\x{85}\\p{Z}"

/* The reference's pattern: a contraction, a word with at most one character before it, one digit, a run of
 * punctuation, or white space. A run of spaces leaves its last one to what follows. */
static const char WORD_PATTERN[] = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
                                   "|[^\\r\\n" LETTER NUMBER "]?[" LETTER "]+"
                                   "|[" NUMBER "]"
                                   "| ?[^" SPACE LETTER NUMBER "]+[\\r\\n]*"
                                   "|[" SPACE "]*[\\r\\n]+"
                                   "|[" SPACE "]+(?![^" SPACE "])"
                                   "|[" SPACE "]+";

struct tokenizer {
    vocabulary vocabulary;
    pcre2_code *words;
    pcre2_match_context *limits;
};

/* The state of one call to tokenizer_encode. */
typedef struct {
    const tokenizer *tokenizer;
    pcre2_match_data *match;
    bpe_scratch scratch;
    buffer *ids;
    size_t encoded; /* how many bytes of the text have become tokens */
} encoding;

static bool compile_pattern(tokenizer *t, error *err)
{
    int code = 0;
    PCRE2_SIZE offset;
    t->words = pcre2_compile((PCRE2_SPTR)WORD_PATTERN, PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_ANCHORED,
                             &code, &offset, NULL);
    t->limits = pcre2_match_context_create(NULL);
    if (!t->words || !t->limits)
        return fail(err, "PCRE2 cannot compile the tokenizer's pattern (error %d)", code);
    pcre2_set_match_limit(t->limits, UINT32_MAX);    /* a long run of spaces is backtracked over, once */
    pcre2_jit_compile(t->words, PCRE2_JIT_COMPLETE); /* without it, matching is only slower */
    return true;
}

tokenizer *tokenizer_open(const gguf *file, int vocabulary_size, error *err)
{
    tokenizer *t = calloc(1, sizeof *t);
    if (!t)
        error_set(err, "%s: not enough memory for the tokenizer", file->path);
    else if (vocabulary_load(&t->vocabulary, file, vocabulary_size, err) && compile_pattern(t, err))
        return t;
    tokenizer_close(t);
    return NULL;
}

void tokenizer_close(tokenizer *t)
{
    if (!t)
        return;
    vocabulary_free(&t->vocabulary);
    pcre2_code_free(t->words);
    pcre2_match_context_free(t->limits);
    free(t);
}

const vocabulary *tokenizer_vocabulary(const tokenizer *t)
{
    return &t->vocabulary;
}

static void encode_words(encoding *e, span line)
{
    size_t at = 0;
    while (at < line.size && !e->ids->failed) {
        /* Some alternative takes any character, so matching fails only for lack of memory. */
        if (pcre2_match(e->tokenizer->words, (PCRE2_SPTR)line.data, line.size, at, PCRE2_NO_UTF_CHECK,
                        e->match, e->tokenizer->limits) < 0) {
            e->ids->failed = true;
            return;
        }
        size_t end = pcre2_get_ovector_pointer(e->match)[1];
        bpe_encode(&e->tokenizer->vocabulary, (span){line.data + at, end - at}, &e->scratch, e->ids);
        at = end;
    }
}

/* Cuts before each run of LF and CRLF; the run goes with the text after it. */
static void encode_lines(encoding *e, span text)
{
    size_t start = 0;
    bool in_run = false;
    for (size_t at = 0; at < text.size; at++) {
        bool newline = text.data[at] == '\n' || span_starts_with(span_from(text, at), span_of("\r\n"));
        if (newline && !in_run) {
            encode_words(e, span_from(span_head(text, at), start));
            start = at;
        }
        in_run = newline;
    }
    encode_words(e, span_from(text, start));
}

/* The longest added token that `text` starts with, or NO_TOKEN. One that is not valid UTF-8 never matches,
 * since it could cut a character in two, and PCRE2 is told not to check its input. */
static int added_at(const vocabulary *v, span text, bool control_as_text)
{
    int best = NO_TOKEN;
    size_t best_size = 0;
    for (const added_token *a = v->added; a < v->added + v->added_count; a++) {
        span bytes = vocabulary_bytes(v, a->id);
        if (bytes.size > best_size && bytes.data[0] == text.data[0] && !(a->control && control_as_text) &&
            span_starts_with(text, bytes) && utf8_is_valid(bytes)) {
            best = a->id;
            best_size = bytes.size;
        }
    }
    return best;
}

/* Emits the added tokens that lie wholly between `at` and `end`, and the plain text before each. The text
 * after the last one waits, since it can merge with what follows `end`. */
static void encode_added(encoding *e, span text, size_t at, size_t end, bool control_as_text)
{
    const vocabulary *v = &e->tokenizer->vocabulary;
    while (at < end) {
        int id = v->starts_added[(unsigned char)text.data[at]]
                     ? added_at(v, span_from(span_head(text, end), at), control_as_text)
                     : NO_TOKEN;
        if (id == NO_TOKEN) {
            at++;
            continue;
        }
        encode_lines(e, span_from(span_head(text, at), e->encoded));
        buffer_append(e->ids, &id, sizeof id);
        at += vocabulary_bytes(v, id).size;
        e->encoded = at;
    }
}

static void encode_all(encoding *e, const tokenizer_input *input)
{
    size_t at = 0;
    for (size_t i = 0; i < input->quoted_count; i++) {
        quoted_range range = input->quoted[i];
        assert(at <= range.start && range.start <= range.end && range.end <= input->text.size);
        encode_added(e, input->text, at, range.start, input->control_as_text);
        if (range.tokens) {
            encode_lines(e, span_from(span_head(input->text, range.start), e->encoded));
            buffer_append(e->ids, range.tokens, (size_t)range.token_count * sizeof *range.tokens);
            e->encoded = range.end;
        } else if (range.allows_markup) {
            encode_added(e, input->text, range.start, range.end, true);
        }
        at = range.end;
    }
    encode_added(e, input->text, at, input->text.size, input->control_as_text);
    encode_lines(e, span_from(input->text, e->encoded));
}

/* Whether the text is valid UTF-8, apart from the ranges that bring their own tokens. */
static bool is_valid_where_it_is_read(const tokenizer_input *input)
{
    size_t at = 0;
    for (size_t i = 0; i < input->quoted_count; i++)
        if (input->quoted[i].tokens) {
            if (!utf8_is_valid(span_from(span_head(input->text, input->quoted[i].start), at)))
                return false;
            at = input->quoted[i].end;
        }
    return utf8_is_valid(span_from(input->text, at));
}

bool tokenizer_encode(const tokenizer *t, const tokenizer_input *input, buffer *ids, error *err)
{
    if (input->text.size > TOKENIZER_MAX_BYTES)
        return fail(err, "the text is larger than the limit of %d MiB", TOKENIZER_MAX_BYTES >> 20);
    if (!is_valid_where_it_is_read(input))
        return fail(err, "the text is not valid UTF-8");
    encoding e = {.tokenizer = t, .match = pcre2_match_data_create(1, NULL), .ids = ids};
    ids->failed |= !e.match;
    if (e.match)
        encode_all(&e, input);
    pcre2_match_data_free(e.match);
    bpe_scratch_free(&e.scratch);
    return !ids->failed || fail(err, "not enough memory to tokenize the text");
}
