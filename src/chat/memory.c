#include "chat/memory.h"

#include "base/shortage.h"
#include "chat/fingerprint.h"

#define RECORD_VERSION 1

/* The tokens follow. */
typedef struct {
    digest reasoning;
    uint32_t version;
    uint8_t opens_thinking, leaves_thinking_open, spells_its_end, can_restore;
} record;

static digest by_history(digest history, digest said)
{
    return digest_after(history, &said, sizeof said);
}

/* This one survives a client's trimming of earlier messages. The id is 64 random bits that only the reply's
 * own client was given, so it stands for the conversation. */
static digest by_call(digest system_text, span id, digest said)
{
    return digest_text(by_history(system_text, said),
                       span_from(id, id.size > CALL_DIGITS ? id.size - CALL_DIGITS : 0));
}

static digest reasoning_digest(const buffer *reasoning)
{
    return digest_text((digest){0}, span_trim(buffer_span(reasoning)));
}

static bool adopt(const reply_memory *m, const conversation *c, message *turn, const blob *found,
                  bool restore)
{
    record r;
    if (found->size <= sizeof r)
        return false;
    memcpy(&r, found->data, sizeof r);
    bool dropped = span_trim(buffer_span(&turn->reasoning)).size == 0;
    if (r.version != RECORD_VERSION || (r.opens_thinking && !prompt_keeps_reasoning(c, m->format)) ||
        !(digest_equal(r.reasoning, reasoning_digest(&turn->reasoning)) ||
          (dropped && restore && r.can_restore)))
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
    return exact->tokens.size && !digest_equal(r.reasoning, reasoning_digest(&turn->reasoning));
}

/* Returns whether it put reasoning back. */
static bool recall_turn(const reply_memory *m, const conversation *c, message *turn, const digest names[2],
                        bool restore)
{
    bool restored = false;
    for (int i = turn->calls ? 0 : 1; i < 2 && turn->exact.tokens.size == 0; i++) {
        blob *found = shelf_get(m->shelf, names[i], &(bool){false});
        buffer_free(&turn->exact.tokens);
        buffer_free(&turn->exact.text);
        restored = found && adopt(m, c, turn, found, restore);
        if (turn->exact.tokens.size)
            shelf_renew(m->shelf, names[i], (keeping){worth_now(), false});
        blob_release(found);
    }
    return restored;
}

int memory_recall(const reply_memory *m, conversation *c, tenant asker, bool restore, digest *history,
                  digest *system_text)
{
    int restored = 0;
    /* Records that were named without a tenant stay out of reach, since nothing says whose they are. */
    *system_text = digest_text(digest_text(asker.id, span_of("tenant")), span_of(m->format->name));
    *history = fingerprint_json(*system_text, c->tools);
    for (message *turn = c->messages; turn < c->messages + c->count - (c->ending == ENDING_CONTINUED);
         turn++) {
        digest said = fingerprint_turn(buffer_span(&turn->content), turn->calls);
        digest names[] = {by_call(*system_text, json_text(json_get(json_at(turn->calls, 0), "id")), said),
                          by_history(*history, said)};
        if (turn->role == ROLE_ASSISTANT)
            restored += recall_turn(m, c, turn, names, restore);
        if (turn->role == ROLE_SYSTEM)
            *system_text = by_history(*system_text, said);
        *history = digest_number(names[1], turn->role);
    }
    return restored;
}

/* False if a call is cut off. */
static bool fingerprint_transcript(const transcript *t, digest *said, bool *has_answer)
{
    buffer content = {0};
    json_object *calls = json_new_array(), *arguments;
    bool whole = !t->blocks.failed;
    transcript_join(t, REPLY_CONTENT, &content);
    for (int i = 0; whole && i < transcript_length(t); i++) {
        const block *b = transcript_at(t, i);
        if (b->kind != REPLY_CALL)
            continue;
        json_object *call = json_push_object(calls);
        json_put_text(call, "name", buffer_span(&b->name));
        whole = json_parse(buffer_span(&b->text), &arguments, &(error){0}) &&
                json_put(call, "arguments", arguments);
    }
    *said = fingerprint_turn(buffer_span(&content), calls);
    *has_answer = content.size || t->calls;
    buffer_free(&content);
    json_object_put(calls);
    return whole;
}

void memory_keep(const reply_memory *m, finished_reply r)
{
    digest said;
    bool has_answer;
    const exact_turn *turn = r.turn;
    blob *kept = turn->tokens.size && fingerprint_transcript(r.said, &said, &has_answer)
                     ? blob_new(sizeof(record) + turn->tokens.size)
                     : NULL;
    if (!kept)
        return;
    buffer reasoning = {0};
    transcript_join(r.said, REPLY_REASONING, &reasoning);
    record header = {reasoning_digest(&reasoning), RECORD_VERSION,       turn->opens_thinking,
                     turn->leaves_thinking_open,   turn->spells_its_end, has_answer && r.reasoning_is_sound};
    memcpy(kept->data, &header, sizeof header);
    memcpy(kept->data + sizeof header, turn->tokens.data, turn->tokens.size);
    keeping how = {worth_now(), true};
    if (no_shortage(NULL))
        shelf_put(m->shelf, by_history(r.history, said), kept, how);
    if (no_shortage(NULL) && r.said->calls)
        shelf_put(m->shelf, by_call(r.system_text, span_of(call_id_of("", r.serial, 0).text), said), kept,
                  how);
    blob_release(kept);
    buffer_free(&reasoning);
}
