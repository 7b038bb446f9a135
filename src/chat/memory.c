/* memory.c - names replies by digests, and keeps them in a blob store.
 *
 * The store has three kinds of blob. They also go to disk, so their names and layouts are stored formats.
 *
 *   a turn         a `record` and its tokens, under each name that name_turn gives
 *   a tool list    JSON text, under the digest of that text
 *   a link         the name of a tool list, under tools_link
 *
 * A history is digested message by message, in the same way before a reply and when that reply comes back. */
#include "chat/memory.h"

#include "base/shortage.h"
#include "chat/fingerprint.h"

#include <assert.h>

#define RECORD_VERSION 1

/* The start of a turn's blob. Its tokens follow, as ints. */
typedef struct {
    digest reasoning; /* see reasoning_digest */
    uint32_t version;
    uint8_t opens_thinking, leaves_thinking_open, spells_its_end; /* as in exact_turn */
    uint8_t can_restore; /* it may stand in for a message that has lost its reasoning */
} record;
static_assert(sizeof(record) == 24, "stored records have this layout, without padding");

/* A turn's name after this history. `said` is the turn's fingerprint. */
static digest by_history(digest history, digest said)
{
    return digest_after(history, &said, sizeof said);
}

/* A turn's name by its first call's id, which survives a client's trimming of earlier messages. The id is 64
 * random bits that only the reply's own client was given, so it stands for the conversation. Its prefix is
 * left out, since that differs between protocols. */
static digest by_call(digest system_text, span id, digest said)
{
    return digest_text(by_history(system_text, said),
                       span_from(id, id.size > CALL_DIGITS ? id.size - CALL_DIGITS : 0));
}

/* The name of the link from a reply to its tools. It is looked up when their schemas are not at hand, so the
 * calls' arguments do not count. */
static digest tools_link(digest without_tools, const message *turn)
{
    return digest_text(by_history(without_tools, fingerprint_outline(turn)), span_of("tools 1"));
}

/* The digest that every name starts from, so that no record is found by another tenant or in
 * another format. */
static digest first_name(const reply_memory *m, tenant asker)
{
    return digest_text(digest_text(asker.id, span_of("tenant")), span_of(m->format->name));
}

static digest with_message(digest history, digest said, const message *m)
{
    return digest_number(by_history(history, said), m->role);
}

/* The end of the finished messages, which leaves out a last one that is to be continued. */
static message *end_of_history(const conversation *c)
{
    return c->messages + conversation_finished_count(c);
}

#define MOST_NAMES 4

/* Gives a turn's names, and returns how many there are. It is named by its first call, if it has one, and by
 * its history. Each of those is done with the turn as it is written (`said`) and, if that differs, as it is
 * meant (fingerprint_meaning). */
static int name_turn(digest out[MOST_NAMES], const memory_names *so_far, const message *turn, digest said,
                     const toolbox *tools)
{
    digest spellings[] = {said, call_count(turn) ? fingerprint_meaning(turn, tools) : said};
    int count = 0, spelling_count = digest_equal(spellings[0], spellings[1]) ? 1 : 2;
    for (int i = 0; i < spelling_count; i++) {
        if (call_count(turn))
            out[count++] = by_call(so_far->system_text, call_at(turn, 0)->id, spellings[i]);
        out[count++] = by_history(so_far->history, spellings[i]);
    }
    return count;
}

/* Recalling. */

static digest reasoning_digest(const buffer *reasoning)
{
    return digest_text((digest){0}, span_trim(buffer_span(reasoning)));
}

/* Makes a blob the turn's `exact`, if it suits the turn and this prompt. It can come from disk, so it is
 * checked. Returns whether that put back reasoning which the client had dropped. */
static bool adopt(const reply_memory *m, const conversation *c, message *turn, const blob *found,
                  bool restore)
{
    record r;
    if (found->size <= sizeof r)
        return false;
    memcpy(&r, found->data, sizeof r);
    if (r.version != RECORD_VERSION || (r.opens_thinking && !prompt_keeps_reasoning(c, m->format)))
        return false;
    bool same_reasoning = digest_equal(r.reasoning, reasoning_digest(&turn->reasoning));
    bool dropped = span_trim(buffer_span(&turn->reasoning)).size == 0;
    if (!same_reasoning && !(dropped && restore && r.can_restore))
        return false;
    exact_turn *exact = &turn->exact;
    *exact = (exact_turn){.opens_thinking = r.opens_thinking,
                          .leaves_thinking_open = r.leaves_thinking_open,
                          .spells_its_end = r.spells_its_end};
    buffer_append(&exact->tokens, found->data + sizeof r, found->size - sizeof r);
    for (int i = 0; i < token_count(&exact->tokens) && !exact->text.failed; i++) {
        int token = token_ids(&exact->tokens)[i];
        exact->text.failed = token < 0 || token >= m->vocabulary->size;
        if (!exact->text.failed)
            buffer_add(&exact->text, vocabulary_bytes(m->vocabulary, token));
    }
    if (exact->text.failed)
        buffer_truncate(&exact->tokens, 0);
    return exact->tokens.size && !same_reasoning;
}

/* Tries names[count] until one gives the turn its tokens. Returns whether that put reasoning back. */
static bool recall_turn(const reply_memory *m, const conversation *c, message *turn, const digest *names,
                        int count, bool restore)
{
    bool restored = false;
    for (int i = 0; i < count && turn->exact.tokens.size == 0; i++) {
        blob *found = blob_store_get(m->store, names[i], &(bool){false});
        buffer_free(&turn->exact.tokens);
        buffer_free(&turn->exact.text);
        restored = found && adopt(m, c, turn, found, restore);
        if (turn->exact.tokens.size)
            blob_store_renew(m->store, names[i], (keeping){worth_now(), false});
        blob_release(found);
    }
    return restored;
}

int memory_recall(const reply_memory *m, conversation *c, tenant asker, bool restore, memory_names *names)
{
    int restored = 0;
    digest first = first_name(m, asker);
    if (c->tools.listed)
        json_write(&names->tool_list, c->tools.listed);
    names->tools = digest_text(first, buffer_span(&names->tool_list));
    names->system_text = first;
    names->history = fingerprint_json(first, c->tools.listed);
    names->without_tools = fingerprint_json(first, NULL);
    for (message *turn = c->messages; turn < end_of_history(c); turn++) {
        digest said = fingerprint_turn(turn);
        if (turn->role == ROLE_ASSISTANT) {
            digest own[MOST_NAMES];
            int count = name_turn(own, names, turn, said, &c->tools);
            if (recall_turn(m, c, turn, own, count, restore))
                restored++;
        }
        if (turn->role == ROLE_SYSTEM)
            names->system_text = by_history(names->system_text, said);
        names->history = with_message(names->history, said, turn);
        names->without_tools = with_message(names->without_tools, said, turn);
    }
    return restored;
}

/* The array of tools that a link leads to, which the caller owns. NULL unless both the link and the list are
 * there, and sound. */
static json_object *follow_tools_link(const reply_memory *m, digest link)
{
    digest name;
    json_object *tools = NULL;
    blob *found = blob_store_get(m->store, link, &(bool){false}), *list = NULL;
    if (found && found->size == sizeof name) {
        memcpy(&name, found->data, sizeof name);
        list = blob_store_get(m->store, name, &(bool){false});
    }
    if (list && json_parse((span){(const char *)list->data, list->size}, &tools, &(error){0}) &&
        json_length(tools) == 0) {
        json_object_put(tools);
        tools = NULL;
    }
    blob_release(found);
    blob_release(list);
    return tools;
}

bool memory_restore_tools(const reply_memory *m, conversation *c, tenant asker)
{
    digest history = fingerprint_json(first_name(m, asker), NULL), latest = {0};
    bool had_tools = false;
    for (const message *turn = c->messages; turn < end_of_history(c); turn++) {
        digest said = fingerprint_turn(turn);
        if (turn->role == ROLE_ASSISTANT && blob_store_has(m->store, by_history(history, said))) {
            had_tools = false; /* it was generated from the conversation just as it is now */
        } else if (turn->role == ROLE_ASSISTANT && blob_store_has(m->store, tools_link(history, turn))) {
            had_tools = true;
            latest = tools_link(history, turn);
        }
        history = with_message(history, said, turn);
    }
    json_object *tools = had_tools ? follow_tools_link(m, latest) : NULL;
    if (tools)
        toolbox_list_withdrawn(&c->tools, tools);
    return c->tools.listed != NULL;
}

/* Keeping. */

/* Makes the message that a client would send back for this reply. `first_id` is borrowed. False if a call is
 * cut off, or memory ran out. */
static bool read_transcript(message *out, const transcript *t, span first_id)
{
    bool whole = !t->blocks.failed;
    transcript_join(t, REPLY_CONTENT, &out->content);
    transcript_join(t, REPLY_REASONING, &out->reasoning);
    for (int i = 0; whole && i < transcript_length(t); i++) {
        const block *b = transcript_at(t, i);
        json_object *arguments;
        if (b->kind != REPLY_CALL)
            continue;
        whole = json_parse(buffer_span(&b->text), &arguments, &(error){0});
        message_add_call(out, b->call ? span_of("") : first_id, buffer_span(&b->name), arguments);
        json_object_put(arguments);
    }
    return whole && no_shortage(NULL);
}

static void keep_bytes(const reply_memory *m, digest name, span bytes, keeping how)
{
    blob *kept = blob_new(bytes.size);
    if (!kept)
        return;
    memcpy(kept->data, bytes.data, bytes.size);
    blob_store_put(m->store, name, kept, how);
    blob_release(kept);
}

/* A conversation's replies share one copy of the list. */
static void keep_tools(const reply_memory *m, const memory_names *names, const message *said, keeping how)
{
    if (!blob_store_renew(m->store, names->tools, how))
        keep_bytes(m, names->tools, buffer_span(&names->tool_list), how);
    keep_bytes(m, tools_link(names->without_tools, said),
               (span){(const char *)&names->tools, sizeof names->tools}, how);
}

static void keep_turn(const reply_memory *m, finished_reply r, const message *said, keeping how)
{
    const exact_turn *turn = r.turn;
    bool has_answer = said->content.size || call_count(said);
    record header = {.reasoning = reasoning_digest(&said->reasoning),
                     .version = RECORD_VERSION,
                     .opens_thinking = turn->opens_thinking,
                     .leaves_thinking_open = turn->leaves_thinking_open,
                     .spells_its_end = turn->spells_its_end,
                     .can_restore = has_answer && r.reasoning_is_sound};
    blob *kept = blob_new(sizeof header + turn->tokens.size);
    if (!kept)
        return;
    memcpy(kept->data, &header, sizeof header);
    memcpy(kept->data + sizeof header, turn->tokens.data, turn->tokens.size);
    digest names[MOST_NAMES];
    int count = name_turn(names, r.names, said, fingerprint_turn(said), r.tools);
    for (int i = 0; i < count; i++)
        blob_store_put(m->store, names[i], kept, how);
    blob_release(kept);
}

void memory_keep(const reply_memory *m, finished_reply r)
{
    message said = {.role = ROLE_ASSISTANT};
    call_id id = call_id_of("", r.serial, 0);
    keeping how = {.value = worth_now(), .durable = true};
    if (r.turn->tokens.size && read_transcript(&said, r.said, span_of(id.text))) {
        keep_turn(m, r, &said, how);
        if (r.names->tool_list.size)
            keep_tools(m, r.names, &said, how);
    }
    message_free(&said);
}
