/* unit.h - cmocka, with the headers that it needs first, and a few shorthands. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#undef fail /* ours sets an error */

#include <string.h>

#define TEST(name) static void name(__attribute__((unused)) void **state)

static inline void assert_mentions(const char *text, const char *part)
{
    if (!strstr(text, part))
        assert_string_equal(text, part);
}
