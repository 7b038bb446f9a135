/* vocabulary.c - decodes the file's tokens to bytes, and its merges to pairs of ids.
 *
 * A file spells normal tokens and merges in GPT-2's alphabet, in which each byte is a printable character.
 * Added tokens are plain UTF-8. Both hash tables here use linear probing and stay at most half full, so a
 * search always reaches a free entry. */
#include "text/vocabulary.h"

#include "base/numbers.h"
#include "base/random.h"

#include <stdlib.h>

/* Values of tokenizer.ggml.token_type. A token of any other kind is a control token. */
enum { KIND_NORMAL = 1, KIND_USER_DEFINED = 4, KIND_UNUSED = 5 };

/* The 188 printable bytes keep their code points, and the other 68 are spelled from U+0100 onward. */
#define ALPHABET_SIZE (256 + 68)

/* Needed only while loading. */
typedef struct {
    vocabulary *vocabulary;
    const char *path;
    int byte_of[ALPHABET_SIZE]; /* by code point of the GPT-2 alphabet; -1 outside it */
    int *ids; /* [id_mask + 1] a hash table of normal tokens by their bytes; holds id + 1, or 0 */
    size_t id_mask;
} loader;

static void build_alphabet(loader *l)
{
    int next = 256;
    memset(l->byte_of, -1, sizeof l->byte_of);
    for (int byte = 0; byte < 256; byte++) {
        bool visible = (byte >= 33 && byte <= 126) || (byte >= 161 && byte != 173);
        if (visible)
            l->byte_of[byte] = byte;
        else
            l->byte_of[next++] = byte;
    }
}

/* Appends the bytes that `text` spells in the alphabet. False, with `out` unchanged, if it has
 * another character. */
static bool append_unspelled(const loader *l, buffer *out, span text)
{
    size_t before = out->size;
    for (size_t i = 0; i < text.size; i++) {
        int point = (unsigned char)text.data[i];
        if (point >= 0xc2 && point < 0xe0 && i + 1 < text.size) { /* a character of two bytes */
            i++;
            point = (point & 0x1f) << 6 | (text.data[i] & 0x3f);
        } else if (point >= 0x80) {
            point = ALPHABET_SIZE; /* the alphabet has no longer ones */
        }
        if (point >= ALPHABET_SIZE || l->byte_of[point] < 0) {
            buffer_truncate(out, before);
            return false;
        }
        unsigned char byte = (unsigned char)l->byte_of[point];
        buffer_append(out, &byte, 1);
    }
    return true;
}

/* One less than the size of a hash table that this many entries leave at least half empty. */
static size_t table_mask(size_t entries)
{
    size_t size = 16;
    while (size < 2 * entries)
        size *= 2;
    return size - 1;
}

/* The entry of the token with these bytes, or the free one where it belongs. */
static int *id_entry(const loader *l, span bytes)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < bytes.size; i++)
        hash = mix_bits(hash + 1 + (unsigned char)bytes.data[i]);
    while (l->ids[hash & l->id_mask] &&
           !span_equal(vocabulary_bytes(l->vocabulary, l->ids[hash & l->id_mask] - 1), bytes))
        hash++;
    return &l->ids[hash & l->id_mask];
}

/* NO_TOKEN if no normal token has these bytes. */
static int find_id(const loader *l, span bytes)
{
    return *id_entry(l, bytes) - 1;
}

/* The entry of this pair, or the free one where it belongs. */
static merge *merge_entry(const vocabulary *v, int left, int right)
{
    for (uint64_t hash = mix_bits((uint64_t)left << 32 | (uint32_t)right);; hash++) {
        merge *m = &v->merges[hash & v->merge_mask];
        if (m->rank == 0 || (m->left == left && m->right == right))
            return m;
    }
}

const merge *vocabulary_merge(const vocabulary *v, int left, int right)
{
    const merge *m = merge_entry(v, left, right);
    return m->rank ? m : NULL;
}

static bool fail_memory(const loader *l, error *err)
{
    return fail(err, "%s: not enough memory for the vocabulary", l->path);
}

static bool load_tokens(loader *l, const gguf_value *tokens, const gguf_value *kinds, error *err)
{
    vocabulary *v = l->vocabulary;
    const uint8_t *cursor = tokens->data;
    for (int id = 0; id < v->size; id++) {
        double kind = KIND_UNUSED; /* the embedding can be padded past the last token */
        span text = (size_t)id < tokens->count ? gguf_next_string(&cursor) : span_of("");
        if (text.size && !gguf_number(kinds, (size_t)id, &kind))
            return fail(err, "%s: tokenizer.ggml.token_type has no entry for token %d", l->path, id);
        bool normal = kind == KIND_NORMAL && append_unspelled(l, &v->bytes, text);
        if (!normal && kind != KIND_UNUSED) {
            buffer_add(&v->bytes, text);
            v->added[v->added_count++] = (added_token){id, kind != KIND_USER_DEFINED};
            v->starts_added[(unsigned char)text.data[0]] = true;
        }
        v->offsets[id + 1] = v->bytes.size;
        if (normal) /* an added token can have the same bytes as a normal one, and must not shadow it */
            *id_entry(l, vocabulary_bytes(v, id)) = id + 1;
    }
    if (v->bytes.failed)
        return fail_memory(l, err);
    for (int byte = 0; byte < 256; byte++) {
        v->byte_tokens[byte] = find_id(l, (span){&(char){(char)byte}, 1});
        bool occurs_in_utf8 = byte != 0xc0 && byte != 0xc1 && byte < 0xf5;
        if (v->byte_tokens[byte] == NO_TOKEN && occurs_in_utf8)
            return fail(err, "%s: the vocabulary has no token for the byte %d", l->path, byte);
    }
    return true;
}

/* `text` is "left right", and `joined` is scratch. False unless both halves and their join are
 * normal tokens. */
static bool add_merge(const loader *l, span text, int rank, buffer *joined)
{
    size_t space = span_find(text, span_of(" "));
    buffer_truncate(joined, 0);
    if (space == SPAN_NOT_FOUND || !append_unspelled(l, joined, span_head(text, space)))
        return false;
    size_t left_size = joined->size;
    if (!append_unspelled(l, joined, span_from(text, space + 1)))
        return false;
    span both = buffer_span(joined);
    merge m = {find_id(l, span_head(both, left_size)), find_id(l, span_from(both, left_size)),
               find_id(l, both), rank};
    if (m.left == NO_TOKEN || m.right == NO_TOKEN || m.result == NO_TOKEN)
        return false;
    *merge_entry(l->vocabulary, m.left, m.right) = m;
    return true;
}

static bool load_merges(const loader *l, const gguf_value *merges, error *err)
{
    const uint8_t *cursor = merges->data;
    buffer joined = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < merges->count; i++)
        ok = add_merge(l, gguf_next_string(&cursor), (int)i + 1, &joined) ||
             fail(err, "%s: corrupt vocabulary: merge %zu does not join two tokens into a third", l->path, i);
    if (joined.failed)
        ok = fail_memory(l, err);
    buffer_free(&joined);
    return ok;
}

static int token_by_key(const vocabulary *v, const gguf *file, const char *key)
{
    const gguf_value *value = gguf_find(file, key);
    double id;
    return value && gguf_number(value, 0, &id) && id >= 0 && id < v->size ? (int)id : NO_TOKEN;
}

static int added_by_text(const vocabulary *v, const char *text)
{
    for (int i = 0; i < v->added_count; i++)
        if (span_is(vocabulary_bytes(v, v->added[i].id), text))
            return v->added[i].id;
    return NO_TOKEN;
}

/* Some files lack the keys for these ids, or mark </assistant> as ordinary markup, so the tokens are
 * also looked up by their text. Whatever ends a turn becomes a control token, which a client's text
 * cannot spell. */
static void find_turn_tokens(vocabulary *v, const gguf *file)
{
    v->ends[0] = added_by_text(v, "〈|EOS|〉");
    v->ends[1] = added_by_text(v, "</assistant>");
    v->ends[2] = token_by_key(v, file, "tokenizer.ggml.eos_token_id");
    v->ends[3] = token_by_key(v, file, "tokenizer.ggml.eot_token_id");
    v->begin = v->ends[0] != NO_TOKEN ? v->ends[0] : token_by_key(v, file, "tokenizer.ggml.bos_token_id");
    for (int i = 0; i < v->added_count; i++)
        v->added[i].control |= vocabulary_ends_turn(v, v->added[i].id);
}

bool vocabulary_ends_turn(const vocabulary *v, int token)
{
    for (int i = 0; i < COUNT_OF(v->ends); i++)
        if (v->ends[i] == token)
            return true;
    return false;
}

bool vocabulary_load(vocabulary *v, const gguf *file, int size, error *err)
{
    const gguf_value *tokens = gguf_find(file, "tokenizer.ggml.tokens");
    const gguf_value *kinds = gguf_find(file, "tokenizer.ggml.token_type");
    const gguf_value *merges = gguf_find(file, "tokenizer.ggml.merges");
    *v = (vocabulary){.size = size};
    if (!span_is(gguf_string(file, "tokenizer.ggml.model"), "gpt2") || !tokens || !kinds || !merges ||
        tokens->kind != GGUF_STRING || merges->kind != GGUF_STRING || merges->count > 1 << 24)
        return fail(err, "%s: the file has no byte-level BPE vocabulary (tokens, token types and merges)",
                    file->path);
    if (tokens->count > (size_t)size)
        return fail(err, "%s: the vocabulary has %zu tokens, but the embedding has only %d rows", file->path,
                    tokens->count, size);

    loader l = {.vocabulary = v, .path = file->path, .id_mask = table_mask((size_t)size)};
    build_alphabet(&l);
    l.ids = calloc(l.id_mask + 1, sizeof *l.ids);
    v->offsets = calloc((size_t)size + 1, sizeof *v->offsets);
    v->added = calloc((size_t)size, sizeof *v->added);
    v->merge_mask = table_mask(merges->count);
    v->merges = calloc(v->merge_mask + 1, sizeof *v->merges);
    bool ok = (l.ids && v->offsets && v->added && v->merges) || fail_memory(&l, err);
    ok = ok && load_tokens(&l, tokens, kinds, err) && load_merges(&l, merges, err);
    free(l.ids);
    if (ok)
        find_turn_tokens(v, file);
    return ok;
}

void vocabulary_free(vocabulary *v)
{
    buffer_free(&v->bytes);
    free(v->offsets);
    free(v->added);
    free(v->merges);
}
