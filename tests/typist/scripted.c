/* Makes a copy of the program whose model writes what a test dictates, so that a real agent can be led
 * through a task. Everything else is the real thing: prompts are evaluated, and the reply is drawn, parsed
 * and cached.
 *
 * A reply is the text that the file $LAGOON_SCRIPT holds when its first token is picked. If the prompt leaves
 * a think block open, a thought comes first. One reply at a time. */
#include "chat/picking.h"

#include <stdlib.h>

#define WANTED 1000.0f /* a logit that nothing else comes near */

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker chooses these names */
__typeof__(picking_pick) __real_picking_pick, __wrap_picking_pick;

static bool read_script(const reply *r, buffer *tokens, error *err)
{
    buffer text = {0};
    if (parser_is_thinking(&r->parser))
        buffer_puts(&text, "I know what to do next." TAG_END_THINK);
    buffer_truncate(tokens, 0);
    bool ok = buffer_read_file(&text, getenv("LAGOON_SCRIPT"), 1 << 20, err);
    buffer_puts(&text, TAG_END_TURN);
    ok = ok && tokenizer_encode(r->tokenizer, &(tokenizer_input){.text = buffer_span(&text)}, tokens, err);
    buffer_free(&text);
    return ok;
}

token_outcome __wrap_picking_pick(generation *g, float *logits, const int *history, int length, int *token,
                                  error *err)
{
    static buffer script;
    int written = length - g->prompt.length;
    if (written == 0 && !read_script((reply *)g, &script, err))
        return TOKEN_FAILED;
    if (written >= token_count(&script)) {
        error_set(err, "the scripted reply was not allowed to end");
        return TOKEN_FAILED;
    }
    logits[token_ids(&script)[written]] = WANTED;
    return __real_picking_pick(g, logits, history, length, token, err);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
