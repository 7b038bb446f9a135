#include "chat/stamps.h"

#include "base/shortage.h"

#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define AFTER_LABEL "[\"']?+ {0,4}+[:=]?+ {0,4}+[\"']?+"
#define NUMBER "\\d{1,20}+(?:[.,]\\d{1,20}+)?+"
#define UNIT "(?:(?:nano|micro|milli)?sec(?:ond)?s?|min(?:ute)?s?|hours?|[num]?s|\xc2\xb5s|[mh])(?![a-z])"
#define DURATION "(?:" NUMBER " ?+" UNIT " ?+){1,4}+"
#define CLOCK "\\d\\d?+:\\d\\d(?::\\d\\d)?+(?:[.,]\\d{1,9}+)?+"

/* Every repetition is bounded, so the search takes linear time. Case is ignored. */
static const char STAMPS[] =
    /* The time that is left shows progress, so it is passed over. */
    "\\b(?:(?:eta|remaining|left)" AFTER_LABEL "(?:" DURATION "|" CLOCK ")|(?:" DURATION "|" CLOCK
    " )(?:remaining|left))(*SKIP)(*FAIL)"
    /* Ids of this run: Codex's "Chunk ID: 5f1e2a", "request_id": "...", pid 4711. */
    "|(?<![a-z])(?:chunk|request|req|trace|span|correlation|call|run|execution|invocation|session|process)"
    "[ _-]?id" AFTER_LABEL "[\\w-]{1,64}+"
    "|\\bpid" AFTER_LABEL "\\d{1,10}+"
    /* Labelled times without a unit: "duration_seconds": 0.3, "timestamp": 1767225600. */
    "|(?:time(?:stamp)?|duration|elapsed|latency|took|\\bts|_at)(?:_?(?:seconds|secs?|[num]?s))?+" AFTER_LABEL
        NUMBER "(?![\\d:-])(?: ?+" UNIT ")?+"
    /* Dates with a time, times of day, and durations. */
    "|\\b\\d{4}[-/]\\d\\d[-/]\\d\\d[T ]" CLOCK "|(?<![\\w:.])\\d\\d?+:\\d\\d:\\d\\d(?:[.,]\\d{1,9}+)?+"
    "|(?<![\\w.])" NUMBER " ?+(?:(?:nano|micro|milli)?sec(?:ond)?s?|minutes?|(?-i:[num]?s|\xc2\xb5s|m" NUMBER
    "s))\\b"
    /* Addresses and temporary names. */
    "|\\bat 0x[0-9a-f]{6,16}+|/tmp/(?:tmp|pytest-of-\\w{1,32}+/pytest-)[\\w.]{1,32}+";

struct stamp_finder {
    pcre2_code *code;
    pcre2_match_data *match;
};

stamp_finder *stamp_finder_open(void)
{
    stamp_finder *f = calloc(1, sizeof *f);
    if (f) {
        f->code = pcre2_compile((PCRE2_SPTR)STAMPS, PCRE2_ZERO_TERMINATED, PCRE2_CASELESS, &(int){0},
                                &(PCRE2_SIZE){0}, NULL);
        f->match = pcre2_match_data_create(1, NULL);
    }
    if (!f || !f->code || !f->match) {
        stamp_finder_close(f);
        shortage_note();
        return NULL;
    }
    pcre2_jit_compile(f->code, PCRE2_JIT_COMPLETE); /* without it, matching is only slower */
    return f;
}

void stamp_finder_close(stamp_finder *f)
{
    if (!f)
        return;
    pcre2_match_data_free(f->match);
    pcre2_code_free(f->code);
    free(f);
}

digest digest_without_stamps(stamp_finder *f, digest before, span text)
{
    const PCRE2_SIZE *found = pcre2_get_ovector_pointer(f->match); /* [2] each match's start and end */
    size_t at = 0;
    for (; pcre2_match(f->code, (PCRE2_SPTR)text.data, text.size, at, 0, f->match, NULL) >= 0; at = found[1])
        before = digest_text(before, span_from(span_head(text, found[0]), at));
    return digest_text(before, span_from(text, at));
}
