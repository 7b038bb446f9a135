/* divergence.c - a fixed table of recent conversations, and the wording of how a prompt differs from one.
 *
 * A prompt belongs to the conversation whose last prompt it starts with. Any other takes the place of
 * the oldest. */
#include "chat/divergence.h"

#include "base/log.h"
#include "base/numbers.h"

#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define CONVERSATIONS 32
/* Three excerpts of this size still fit a line of the log once they are escaped. */
#define EXCERPT_BYTES 48

typedef struct {
    char name[48]; /* of its last request */
    tenant tenant;
    buffer tokens;     /* that request's prompt, and then its reply */
    int prompt_length; /* how many of the tokens are the prompt's */
    int64_t age;       /* a greater one is newer; 0 for a free entry */
} recent;

struct recent_prompts {
    const vocabulary *vocabulary;
    pthread_mutex_t lock; /* protects the members below */
    recent all[CONVERSATIONS];
    int64_t kept; /* the age of the newest entry */
};

recent_prompts *recent_prompts_open(const vocabulary *v)
{
    recent_prompts *p = calloc(1, sizeof *p);
    if (!p)
        return NULL;
    p->vocabulary = v;
    pthread_mutex_init(&p->lock, NULL);
    return p;
}

void recent_prompts_close(recent_prompts *p)
{
    if (!p)
        return;
    for (int i = 0; i < CONVERSATIONS; i++)
        buffer_free(&p->all[i].tokens);
    pthread_mutex_destroy(&p->lock);
    free(p);
}

/* The newest of the conversations that share the longest start with the prompt; *common gets its length in
 * tokens. NULL if none shares any. The caller holds the lock. */
static recent *closest(recent_prompts *p, const request *r, int *common)
{
    recent *best = NULL;
    *common = 0;
    for (recent *one = p->all; one < p->all + CONVERSATIONS; one++) {
        if (!same_tenant(one->tenant, r->tenant))
            continue;
        int length = 0, most = min_int(token_count(&one->tokens), token_count(&r->tokens));
        while (length < most && token_ids(&one->tokens)[length] == token_ids(&r->tokens)[length])
            length++;
        if (length > *common || (best && length == *common && one->age > best->age)) {
            best = one;
            *common = length;
        }
    }
    return best;
}

void recent_prompts_keep(recent_prompts *p, const char *name, const request *r, int read, const buffer *reply)
{
    assert(read >= 0 && read <= token_count(&r->tokens));
    if (!r->reuse_prompt)
        return;
    int common;
    pthread_mutex_lock(&p->lock);
    recent *entry = closest(p, r, &common);
    if (!entry || common < entry->prompt_length) {
        entry = p->all;
        for (recent *one = p->all; one < p->all + CONVERSATIONS; one++)
            entry = one->age < entry->age ? one : entry;
    }
    buffer_free(&entry->tokens);
    p->kept++;
    *entry = (recent){.tenant = r->tenant, .prompt_length = read, .age = p->kept};
    snprintf(entry->name, sizeof entry->name, "%s", name);
    buffer_append(&entry->tokens, r->tokens.data, (size_t)read * sizeof(int));
    buffer_add(&entry->tokens, buffer_span(reply));
    pthread_mutex_unlock(&p->lock);
}

/* Describing a place. */

static void add_bytes(buffer *out, const vocabulary *v, const buffer *tokens)
{
    for (int i = 0; i < token_count(tokens); i++)
        buffer_add(out, vocabulary_bytes(v, token_ids(tokens)[i]));
}

/* How many bytes come before this token. */
static size_t offset_of(const vocabulary *v, const buffer *tokens, int at)
{
    size_t offset = 0;
    for (int i = 0; i < at; i++)
        offset += vocabulary_bytes(v, token_ids(tokens)[i]).size;
    return offset;
}

/* Appends the label and the start of the text. The text is written as a JSON string, so that a client's words
 * cannot pass for more of the log. */
static void quote(buffer *out, const char *label, span text)
{
    buffer_puts(out, label);
    json_write_text(out, span_head(text, min_size(text.size, EXCERPT_BYTES)));
}

/* The texts can agree for long after their tokens have parted, since a model does not always split its text
 * as the tokenizer would. What the user can act on is where the texts differ. */
static void quote_difference(buffer *out, span was, span is)
{
    size_t same = 0, most = min_size(was.size, is.size);
    while (same < most && was.data[same] == is.data[same])
        same++;
    while (same > 0 && same < most && (is.data[same] & 0xC0) == 0x80) /* inside a character */
        same--;
    if (same == most) {
        buffer_puts(out, ": the text is the same, but is split into other tokens");
        return;
    }
    quote(out, ": after ", span_from(span_head(is, same), same - min_size(same, EXCERPT_BYTES)));
    quote(out, " came ", span_from(was, same));
    quote(out, ", and now comes ", span_from(is, same));
}

/* Says which part of the header has the prompt's byte at `offset`. Each tool is one of the prompt's quoted
 * ranges, so counting those finds it. */
static void name_part_of_header(buffer *out, const request *r, size_t offset)
{
    const prompt *p = &r->prompt;
    if (!p->tools_start || offset < p->tools_start) {
        buffer_puts(out, ", in the system text");
        return;
    }
    size_t passed = 0;
    for (int i = 0; i < BUFFER_COUNT(&p->quoted, quoted_range); i++) {
        const quoted_range *range = &BUFFER_ITEMS(&p->quoted, quoted_range)[i];
        if (range->start >= p->tools_start && range->end < offset)
            passed++;
    }
    span name = tool_name(json_at(r->conversation.tools.listed, passed));
    if (name.size)
        quote(out, ", in the tool ", name);
    else
        buffer_puts(out, ", after the last tool");
}

/* Says which part of the request has the prompt's token `at`. */
static void name_part(buffer *out, const vocabulary *v, const request *r, int at)
{
    static const char *const SPEAKERS[] = {[ROLE_SYSTEM] = "the system's",
                                           [ROLE_USER] = "the user's",
                                           [ROLE_ASSISTANT] = "the assistant's",
                                           [ROLE_TOOL] = "a tool's result"};
    const conversation *c = &r->conversation;
    int passed = 0;
    while (passed < token_count(&r->marks) && token_ids(&r->marks)[passed] <= at)
        passed++;
    if (passed == 0) {
        name_part_of_header(out, r, offset_of(v, &r->tokens, at));
        return;
    }
    /* The first mark ends the header, which includes a first message that is the system's. */
    bool header_has_message = c->count && c->messages[0].role == ROLE_SYSTEM;
    size_t index = (size_t)(header_has_message ? passed : passed - 1);
    if (index < c->count)
        buffer_printf(out, ", in message %d after the system text (%s)", passed,
                      SPEAKERS[c->messages[index].role]);
    else
        buffer_puts(out, ", where the reply begins");
}

static void describe_parting(buffer *out, const vocabulary *v, const request *r, const recent *other, int at)
{
    buffer_printf(out, "diverges from %s%s at token %d", at >= other->prompt_length ? "the reply to " : "",
                  other->name, at);
    if (!r->raw)
        name_part(out, v, r, at);
    buffer was = {0}, is = {0};
    add_bytes(&was, v, &other->tokens);
    add_bytes(&is, v, &r->tokens);
    quote_difference(out, buffer_span(&was), buffer_span(&is));
    buffer_free(&was);
    buffer_free(&is);
}

/* Whether a prompt with `common` tokens of the other has all of it. A reply's last token is excused: it ends
 * the turn, and the next prompt may spell that in another way. */
static bool goes_on_from(const recent *other, int common)
{
    return common >= max_int(token_count(&other->tokens) - 1, other->prompt_length);
}

void recent_prompts_explain(recent_prompts *p, const char *name, const request *r, int cached)
{
    if (!r->reuse_prompt) {
        log_info("%s: reuses nothing, since cache_prompt is off", name);
        return;
    }
    buffer why = {0};
    int common, length = token_count(&r->tokens);
    pthread_mutex_lock(&p->lock);
    const recent *other = closest(p, r, &common);
    if (!other || cached > common)
        buffer_puts(&why, cached ? "goes on from a prompt that is too old to compare with"
                                 : "has nothing in common with a recent prompt");
    else if (common == length)
        buffer_printf(&why, "repeats %d tokens of %s", common, other->name);
    else if (goes_on_from(other, common))
        buffer_printf(&why, "goes on from %s", other->name);
    else
        describe_parting(&why, p->vocabulary, r, other, common);
    pthread_mutex_unlock(&p->lock);
    log_info("%s: %s", name, buffer_span(&why).data);
    if (cached + KV_PAGE < common)
        log_info("%s: of the %d tokens in common, the cache could resume only from %d; see --cache-ram and "
                 "--cache-disk",
                 name, common, cached);
    buffer_free(&why);
}
