/* test_text.c: units in both directions, and making text safe to show. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fnmatch.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "harness/bytes.h"

static void assert_escaped(void (*escape)(struct buf *, struct span), struct span text,
                           const char *expected)
{
    struct buf out = {0};

    escape(&out, text);
    assert_string_equal(buf_text(&out), expected);
    buf_release(&out);
}

static void durations_are_read_exactly_and_written_shortly(UNUSED void **state)
{
    static const struct {
        const char *text;
        int64_t span_ns;
        const char *written;
    } cases[] = {
        {"0", 0, "0s"},
        {"250ms", 250 * MILLISECOND, "250ms"},
        {".1", 100 * MILLISECOND, "100ms"},
        {" 1.5 S\t", 1500 * MILLISECOND, "1.5s"},
        {"1.999", 1999 * MILLISECOND, "2s"},
        {"1.05", 1050 * MILLISECOND, "1.05s"},
        {"2m", 120 * SECOND, "2m"},
        {"1h", 3600 * SECOND, "1h"},
        {"7d", 604800 * SECOND, "7d"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct phrase written = text_duration(cases[i].span_ns);
        int64_t span_ns = -1;

        assert_null(units_parse_duration(cases[i].text, &span_ns));
        assert_int_equal(span_ns, cases[i].span_ns);
        assert_string_equal(written.text, cases[i].written);
    }
}

static void absurd_quantities_are_refused_with_the_reason(UNUSED void **state)
{
    int64_t span_ns = 0;
    uint64_t bytes = 0;
    uint32_t low = 0;
    uint32_t high = 0;

    assert_mentions(units_parse_duration("", &span_ns), "expected");
    assert_mentions(units_parse_duration("1h30m", &span_ns), "expected");
    assert_mentions(units_parse_duration("nan", &span_ns), "expected");
    assert_mentions(units_parse_duration("-1", &span_ns), "negative");
    assert_mentions(units_parse_duration("18446744073709551617", &span_ns), "longest");
    assert_mentions(units_parse_duration("0.0000000001", &span_ns), "less than");
    assert_mentions(units_parse_size("0.5", &bytes), "less than");
    assert_mentions(units_parse_size("1024.5T", &bytes), "largest");
    assert_mentions(units_parse_count("4294967296", &low), "expected");
    assert_mentions(units_parse_range("2..", &low, &high), "expected");
    assert_mentions(units_parse_range("3..2", &low, &high), "over");
}

static void sizes_and_ranges_are_read(UNUSED void **state)
{
    uint64_t bytes = 0;
    uint32_t low = 0;
    uint32_t high = 0;

    assert_true(units_parse_size("64K", &bytes) == NULL && bytes == 64 * KIB);
    assert_true(units_parse_size("1.5 mib", &bytes) == NULL && bytes == 1536 * KIB);
    assert_true(strcmp(text_size(bytes).text, "1.5M") == 0 && strcmp(text_size(0).text, "0") == 0);
    assert_true(units_parse_range("2..16", &low, &high) == NULL && low == 2 && high == 16);
    assert_true(units_parse_range("4", &low, &high) == NULL && low == 4 && high == 4);
}

static void only_well_formed_utf8_passes(UNUSED void **state)
{
    static const char *const bad[] = {"\x80",         "\xc0\x80",         "\xe0\x9f\xbf",
                                      "\xed\xa0\x80", "\xf4\x90\x80\x80", "12345678\xe2\x82",
                                      "1234567\xff"};

    assert_true(text_is_utf8(BYTES("plain text, \0 é € \xf4\x8f\xbf\xbf")));
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(text_is_utf8(span_of(bad[i])));
}

static void nothing_that_steers_a_terminal_survives(UNUSED void **state)
{
    const struct span text = BYTES("é\n\t\r\x1b[2J\0\xc2\x9b\xe2\x80\xa8\xff\"");

    assert_escaped(text_escape, text, "é\\n\\t\\r\\x1b[2J\\x00\\u009b\\u2028\\xff\"");
    assert_escaped(text_escape_lines, text, "é\n\t\\r\\x1b[2J\\x00\\u009b\\u2028\\xff\"");
    assert_escaped(text_quote, text, "\"é\\n\\t\\r\\u001b[2J\\u0000\\u009b\\u2028\uFFFD\\\"\"");
    assert_escaped(text_escape, BYTES("\u061c\u200e\u200f"), "\\u061c\\u200e\\u200f");
    assert_escaped(text_repair, BYTES("\x1b\xc3"), "\x1b\uFFFD");
}

static void a_copy_never_splits_a_character(UNUSED void **state)
{
    char out[5];

    text_copy(out, sizeof(out), BYTES("ab€"));
    assert_string_equal(out, "ab");
    text_copy(out, sizeof(out), BYTES("a€b"));
    assert_string_equal(out, "a€");
}

static void globs_match_as_fnmatch_does(UNUSED void **state)
{
    static const char *const words[] = {"",    "*",   "a",    "a*",   "a/b",
                                        "a?b", "a*b", "[ab]", "a\\*", "ab"};

    for (size_t i = 0; i < COUNT_OF(words); i++)
        for (size_t j = 0; j < COUNT_OF(words); j++)
            assert_int_equal(text_glob(words[i], words[j]), fnmatch(words[i], words[j], 0) == 0);
}

static void a_swap_is_one_edit(UNUSED void **state)
{
    assert_int_equal(text_distance(BYTES("wrokers"), BYTES("workers")), 1);
    assert_int_equal(text_distance(BYTES("kitten"), BYTES("sitting")), 3);
    assert_int_equal(text_distance(BYTES(""), BYTES("top")), 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(durations_are_read_exactly_and_written_shortly),
        cmocka_unit_test(absurd_quantities_are_refused_with_the_reason),
        cmocka_unit_test(sizes_and_ranges_are_read),
        cmocka_unit_test(only_well_formed_utf8_passes),
        cmocka_unit_test(nothing_that_steers_a_terminal_survives),
        cmocka_unit_test(a_copy_never_splits_a_character),
        cmocka_unit_test(globs_match_as_fnmatch_does),
        cmocka_unit_test(a_swap_is_one_edit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
