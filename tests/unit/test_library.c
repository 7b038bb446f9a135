/* Uses only the public header and the shared library. Takes a model that thinks "Hm." and says "Hello there".
 */
#include "unit.h"

#include "lagoon.h"

#include <stdio.h>

static const char REQUEST[] = "{\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}]}";
static const char *model_path;

typedef struct {
    char text[256];
    int parts_left;
} heard;

static bool note(void *user, lagoon_part part, const char *text, size_t size)
{
    heard *h = user;
    size_t used = strlen(h->text);
    snprintf(h->text + used, sizeof h->text - used, "%d:%.*s|", part, (int)size, text);
    return --h->parts_left > 0;
}

TEST(replies_arrive_in_parts_and_can_be_ended)
{
    lagoon_error error;
    lagoon *handle = lagoon_open(model_path, 0, 0, &error);
    heard all = {.parts_left = 99}, two = {.parts_left = 2};
    assert_non_null(handle);
    assert_true(lagoon_chat(handle, REQUEST, note, &two, &error));
    assert_true(lagoon_chat(handle, REQUEST, note, &all, &error));
    assert_string_equal(two.text, "0:Hm.|1:Hello|");
    assert_string_equal(all.text, "0:Hm.|1:Hello|1: there|4:stop|");
    assert_false(lagoon_chat(handle, "{}", note, &all, &error));
    assert_mentions(error.message, "'messages'");
    lagoon_close(handle);
}

TEST(failures_return)
{
    lagoon_error error;
    assert_null(lagoon_open("absent.gguf", 0, 0, &error));
    assert_mentions(error.message, "absent.gguf: No such file");
    assert_null(lagoon_open(model_path, 0, 100000, &error));
    assert_null(lagoon_open(NULL, 0, 0, NULL));
    lagoon_close(NULL);
    assert_string_equal(lagoon_version(), LAGOON_VERSION);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(replies_arrive_in_parts_and_can_be_ended),
        cmocka_unit_test(failures_return),
    };
    model_path = argv[1];
    return argc == 2 ? cmocka_run_group_tests(tests, NULL, NULL) : 2;
}
