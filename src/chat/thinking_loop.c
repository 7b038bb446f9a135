#include "chat/thinking_loop.h"

#include "base/numbers.h"
#include "base/random.h"

#define REPEATS_ALLOWED 3 /* a run is stale once it has come this often before */
/* What a stale token of prose or of code adds to the score, and what the end of a new run takes away. */
#define PROSE_WEIGHT 8
#define CODE_WEIGHT 1
#define NEW_WEIGHT 16
/* 256 stale tokens of prose, or 2,048 of code. */
#define LOOP_SCORE 2048

/* Follows the lines through a token's bytes. It is code if it is fenced, indented, on a line with the marks
 * of code or of a path, or without letters. */
static bool looks_like_code(loop_watch *w, span bytes)
{
    bool has_letter = false;
    for (size_t i = 0; i < bytes.size; i++) {
        unsigned char c = (unsigned char)bytes.data[i];
        has_letter |= c >= 0x80 || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
        if (c == '\n') {
            w->column = w->indent = w->ticks = 0;
            w->line_is_code = false;
            continue;
        }
        if (c == '`' && w->column == w->indent + w->ticks) {
            w->ticks++;
            if (w->ticks == 3)
                w->in_fence = !w->in_fence;
        }
        if (w->column == w->indent && (c == ' ' || c == '\t'))
            w->indent++;
        w->line_is_code |=
            w->indent >= 4 || c == '\t' || c == '{' || c == '[' || c == '=' || c == '|' || c == '/';
        w->column++;
    }
    return w->in_fence || w->line_is_code || !has_letter;
}

/* Counts the run that this token ends. Returns how often it had come, up to REPEATS_ALLOWED. */
static int times_seen_before(loop_watch *w, int token)
{
    uint64_t hash = 0;
    w->recent[w->tokens % LOOP_RUN] = token;
    w->tokens++;
    for (int i = 0; i < LOOP_RUN; i++)
        hash = mix_bits(hash + (uint64_t)w->recent[(w->tokens + i) % LOOP_RUN] + 1);
    uint16_t tag = (uint16_t)(hash >> 48);
    size_t at = hash % LOOP_TABLE;
    int seen = w->runs[at].tag == tag ? w->runs[at].count : 0;
    w->runs[at].tag = tag;
    w->runs[at].count = (uint16_t)min_int(seen + 1, REPEATS_ALLOWED);
    return seen;
}

bool loop_watch_add(loop_watch *w, int token, span bytes)
{
    int weight = looks_like_code(w, bytes) ? CODE_WEIGHT : PROSE_WEIGHT;
    int seen = times_seen_before(w, token);
    if (seen >= REPEATS_ALLOWED)
        w->score += weight;
    else if (seen == 0)
        w->score = max_int(w->score - NEW_WEIGHT, 0);
    return w->score >= LOOP_SCORE;
}
