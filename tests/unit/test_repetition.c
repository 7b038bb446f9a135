#include "unit.h"

#include "base/buffer.h"
#include "base/numbers.h"
#include "base/random.h"
#include "chat/repetition.h"

#include <ctype.h>
#include <stdlib.h>

/* Much as Laguna's tokenizer cuts: a word with the space before it, a run of spaces, or one other byte.
 * Returns how many tokens it took to see endless repetition, or 0. */
static int tokens_until_endless(buffer text)
{
    repetition_watch *w = calloc(1, sizeof *w);
    int count = 0, found = 0;
    for (const char *at = buffer_span(&text).data; *at && !found;) {
        size_t size = max_size(strspn(at, " "), 1);
        while ((at[0] == ' ' || isalpha(at[0])) && isalpha(at[size]))
            size++;
        span token = {at, size};
        count++;
        found = repetition_add(w, (int)(digest_text((digest){0}, token).low % 100000), token) ? count : 0;
        at += size;
    }
    repetition_reset(w);
    free(w);
    buffer_free(&text);
    return found;
}

static buffer repeated(const char *piece, int times)
{
    buffer text = {0};
    buffer_puts(&text, "So:");
    while (times--)
        buffer_puts(&text, piece);
    return text;
}

static buffer random_choices(const char *const *pieces, int count, int times)
{
    buffer text = {0};
    rng random = {1};
    while (times--)
        buffer_puts(&text, pieces[rng_below(&random, count)]);
    return text;
}

TEST(a_short_cycle_is_endless)
{
    static const char *const CYCLES[] = {"0, ", "\n", "ab-"};
    for (int i = 0; i < COUNT_OF(CYCLES); i++)
        assert_in_range(tokens_until_endless(repeated(CYCLES[i], 9000)), 3500, 3550);
    assert_in_range(tokens_until_endless(repeated(" Wait, one more thing.", 9000)), 2000, 2050);
}

TEST(so_is_a_long_one)
{
    buffer text = {0};
    for (int i = 0; i < 9000; i++)
        buffer_printf(&text, "x[%03d];", i % 100);
    assert_in_range(tokens_until_endless(text), 700 + 3500, 700 + 3510);
}

TEST(so_are_a_few_sentences_in_any_order)
{
    static const char *const SENTENCES[] = {" Wait, I think there is one more thing to check here.",
                                            " Let me look at all of that again from the start.",
                                            " Actually, no, that is not what the user has asked for."};
    assert_in_range(tokens_until_endless(random_choices(SENTENCES, 3, 3000)), 2000, 4000);
}

TEST(tables_of_few_values_are_not)
{
    static const char *const BITS[] = {"0, ", "0, ", "0, ", "1, "}, *const FLAGS[] = {" true,", " false,"};
    assert_int_equal(tokens_until_endless(random_choices(BITS, 4, 20000)), 0);
    assert_int_equal(tokens_until_endless(random_choices(FLAGS, 2, 60000)), 0);
    assert_int_equal(tokens_until_endless(repeated("0, ", 1024)), 0);
    buffer identity = {0};
    for (int i = 0; i < 100 * 100; i++)
        buffer_printf(&identity, "%d%s", i % 101 == 0, i % 100 == 99 ? "\n" : ", ");
    assert_int_equal(tokens_until_endless(identity), 0);
}

TEST(nor_are_generated_tests_or_logs)
{
    buffer tests = {0}, log = {0};
    for (int i = 0; i < 400; i++) {
        buffer_printf(&tests, "def test_%d():\n", i);
        for (int line = 0; line < 12; line++)
            buffer_puts(&tests, "    assert result is not None\n");
    }
    for (int i = 0; i < 3000; i++)
        buffer_printf(&log, "12:%02d INFO connection refused, will try again\n", i / 60);
    assert_int_equal(tokens_until_endless(tests), 0);
    assert_int_equal(tokens_until_endless(log), 0);
}

TEST(nor_is_a_long_file_written_to_several_places)
{
    buffer text = {0};
    for (int copy = 0; copy < 5; copy++) {
        rng random = {2};
        buffer_printf(&text, "package%d/LICENSE\n", copy);
        for (int word = 0; word < 4000; word++)
            buffer_printf(&text, " %c%c", 'a' + rng_below(&random, 26), 'a' + rng_below(&random, 26));
    }
    assert_int_equal(tokens_until_endless(text), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_short_cycle_is_endless),
        cmocka_unit_test(so_is_a_long_one),
        cmocka_unit_test(so_are_a_few_sentences_in_any_order),
        cmocka_unit_test(tables_of_few_values_are_not),
        cmocka_unit_test(nor_are_generated_tests_or_logs),
        cmocka_unit_test(nor_is_a_long_file_written_to_several_places),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
