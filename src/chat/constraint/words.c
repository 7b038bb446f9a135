#include "chat/constraint/words.h"

word_step spelling_feed(spelling *s, word_list words, int byte)
{
    span so_far = {"", 0}, word;
    int whole = -1;
    if (s->length)
        words.at(words.context, s->index, &so_far);
    so_far.size = (size_t)s->length;
    for (int i = 0; i < words.count; i++) {
        if (!words.at(words.context, i, &word) || !span_starts_with(word, so_far))
            continue;
        if (word.size > so_far.size && (unsigned char)word.data[so_far.size] == byte) {
            *s = (spelling){i, s->length + 1};
            return WORD_GOES_ON;
        }
        whole = whole < 0 && word.size == so_far.size ? i : whole;
    }
    if (whole < 0)
        return WORD_REFUSED;
    *s = (spelling){whole, 0};
    return WORD_WAS_WHOLE;
}
