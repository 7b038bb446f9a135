#include "unit.h"

#include "base/buffer.h"
#include "base/random.h"
#include "chat/thinking_loop.h"

#include <stdlib.h>

/* Each word, with the white space before it, is a token. Returns how many it took to see a loop, or 0. */
static int tokens_until_loop(buffer text)
{
    loop_watch *w = calloc(1, sizeof *w);
    int count = 0, found = 0;
    for (const char *at = buffer_span(&text).data; *at && !found;) {
        size_t size = strspn(at, " \n");
        size += strcspn(at + size, " \n");
        uint64_t token = 0;
        for (size_t i = 0; i < size; i++)
            token = mix_bits(token + (uint64_t)at[i]);
        count++;
        found = loop_watch_add(w, (int)(token % 100000), (span){at, size}) ? count : 0;
        at += size;
    }
    free(w);
    buffer_free(&text);
    return found;
}

static buffer repeated(const char *start, const char *piece, int times)
{
    buffer text = {0};
    buffer_puts(&text, start);
    while (times--)
        buffer_puts(&text, piece);
    return text;
}

static buffer paragraphs(int words, int times)
{
    buffer text = {0};
    for (int i = 0; i < words * times; i++)
        buffer_printf(&text, " word%d", i % words);
    return text;
}

TEST(prose_that_goes_round_is_a_loop)
{
    assert_in_range(tokens_until_loop(repeated("So:", " Wait, let me check that again.", 200)), 256, 330);
    assert_in_range(tokens_until_loop(paragraphs(700, 9)), 3 * 700, 4 * 700);
}

TEST(going_over_something_three_times_is_not)
{
    assert_int_equal(tokens_until_loop(paragraphs(2000, 3)), 0);
    assert_int_equal(tokens_until_loop(paragraphs(60000, 1)), 0);
}

TEST(repetitive_code_is_not)
{
    assert_int_equal(tokens_until_loop(repeated("The table:\n", " 0,", 1500)), 0);
    assert_int_equal(tokens_until_loop(repeated("```\n", "push next and pop\n", 400)), 0);
    assert_int_equal(tokens_until_loop(repeated("Then:", "\n    step forward once more", 400)), 0);
    assert_int_equal(
        tokens_until_loop(repeated("It needs:", "\n/usr/include/stdio.h /usr/include/math.h", 400)), 0);
    buffer tests = {0};
    for (int i = 0; i < 500; i++) {
        buffer_printf(&tests, "\ndef test_%d():", i);
        for (int line = 0; line < 12; line++)
            buffer_printf(&tests, "\n    assert check%d is not None", line);
    }
    assert_int_equal(tokens_until_loop(tests), 0);
}

TEST(but_code_that_never_ends_is)
{
    assert_in_range(tokens_until_loop(repeated("```\n", " 0,", 9000)), 2048, 2100);
    assert_in_range(tokens_until_loop(repeated("```\nx\n```\n", " and so on", 900)), 256, 330);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prose_that_goes_round_is_a_loop),
        cmocka_unit_test(going_over_something_three_times_is_not),
        cmocka_unit_test(repetitive_code_is_not),
        cmocka_unit_test(but_code_that_never_ends_is),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
