/* What the prompt cache reads back: an entry's file, a saved slot, and the record of a reply. */
#include "base/files.h"
#include "base/numbers.h"
#include "cache/folder.h"
#include "chat/fingerprint.h"
#include "device/sequences.h"
#include "engine/slot_task.h"
#include "fuzz.h"

#include <unistd.h>

enum { ENTRY, SLOT, SEALED_SLOT, RECORD, KINDS };

typedef struct {
    char magic[8];
    uint32_t version, length;
    digest model;
} slot_header;

static void read_entry(span contents)
{
    char root[] = "/dev/shm/lagoon-fuzz-XXXXXX";
    error err;
    digest id = {0};
    REQUIRE(mkdtemp(root));
    file_path folder = path_format("%s/%s", root, digest_hex(id).text),
              path = path_format("%s/%s", folder.text, digest_hex(id).text);
    disk *d = disk_open(root, id, span_of(""), MIB, &err);
    REQUIRE(d && folder_create(folder.text, 0700, &err) &&
            symlink(fuzz_file(contents, contents.size), path.text) == 0);
    blob *found = disk_read(d, id);
    REQUIRE(found ? span_ends_with(contents, (span){(const char *)found->data, found->size})
                  : !disk_has(d, id));
    blob_release(found);
    disk_close(d);
    REQUIRE(folder_clear(root) && rmdir(folder.text) == 0 && rmdir(root) == 0);
}

static void add_part(buffer *file, digest *checksum, span part)
{
    buffer_add(file, part);
    *checksum = digest_text(*checksum, part);
}

/* A slot file that has the right checksum, whatever its tokens are. Its pages are zeros. */
static void seal(buffer *file, span tokens)
{
    const chat *c = fuzz_chat();
    const device *d = engine_device(c->engine);
    int length = (int)(tokens.size / sizeof(int));
    slot_header header = {
        {'L', 'A', 'G', 'O', 'O', 'N', 'S', 'L'}, 1, (uint32_t)length, c->cache.identity.contents};
    digest checksum = {0};
    char *zeros = calloc(d->page_bytes[GLOBAL_LAYERS] + d->page_bytes[WINDOW_LAYERS], 1);
    add_part(file, &checksum, (span){(const char *)&header, sizeof header});
    add_part(file, &checksum, span_head(tokens, (size_t)length * sizeof(int)));
    for (int page = 0; page < divide_up(length, KV_PAGE); page++)
        add_part(file, &checksum, (span){zeros, d->page_bytes[GLOBAL_LAYERS]});
    for (int page = sequences_window_start(d->sequences, length); page < divide_up(length, KV_PAGE); page++)
        add_part(file, &checksum, (span){zeros, d->page_bytes[WINDOW_LAYERS]});
    buffer_append(file, &checksum, sizeof checksum);
    free(zeros);
}

static bool run_here(void *context, engine_call *call, void *argument, bool may_skip)
{
    (void)context;
    (void)may_skip;
    return call(argument);
}

static void restore_slot(span contents)
{
    slot_task task = {SLOT_RESTORE, 0, fuzz_file(contents, contents.size)};
    const chat *c = fuzz_chat();
    if (!slot_task_run(&task, c->scheduler, (engine_access){run_here}, &(error){0}))
        return;
    for (int i = 0, token; i < task.tokens; i++) {
        memcpy(&token, contents.data + sizeof(slot_header) + (size_t)i * sizeof token, sizeof token);
        REQUIRE(token >= 0 && token < engine_model(c->engine)->shape.vocabulary);
    }
}

/* The record is shelved under the name of this history's reply. */
static void recall_record(span contents)
{
    static const char HISTORY[] = "{\"messages\": [{\"role\": \"assistant\", \"content\": \"Hi\"}, "
                                  "{\"role\": \"user\", \"content\": \"So?\"}]}";
    const chat *c = fuzz_chat();
    message hi = {.role = ROLE_ASSISTANT};
    buffer_puts(&hi.content, "Hi");
    digest said = fingerprint_turn(&hi);
    message_free(&hi);
    memory_names start = {0};
    memory_recall(&c->memory, &(conversation){0}, KEYLESS_TENANT, false, &start);
    blob *record = blob_new(contents.size);
    json_object *body;
    request r;
    REQUIRE(record && json_parse(span_of(HISTORY), &body, &(error){0}));
    memcpy(record->data, contents.data, contents.size);
    blob_store_put(c->memory.store, digest_after(start.history, &said, sizeof said), record,
                   (keeping){worth_now(), false});
    REQUIRE(chat_prepare(c, &r, body, &(error){0}));
    for (int i = 0; i < token_count(&r.tokens); i++)
        REQUIRE(token_ids(&r.tokens)[i] >= 0 &&
                token_ids(&r.tokens)[i] < engine_model(c->engine)->shape.vocabulary);
    request_free(&r);
    json_object_put(body);
    blob_release(record);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    span input = {(const char *)data, size};
    buffer sealed = {0};
    switch (fuzz_take_mode(&input, KINDS)) {
    case ENTRY: read_entry(input); break;
    case SLOT: restore_slot(input); break;
    case SEALED_SLOT:
        seal(&sealed, input);
        restore_slot(buffer_span(&sealed));
        break;
    default: recall_record(input);
    }
    buffer_free(&sealed);
    return 0;
}
