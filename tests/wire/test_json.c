/* test_json.c: JSON to MessagePack and back, as the table in json.h promises. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <mwpool/json.h>
#include <stdlib.h>

#include "harness/bytes.h"

static void assert_written(struct span packed, unsigned flags, const char *json)
{
    char *text = mw_json_from_msgpack(packed.data, packed.size, flags);

    assert_non_null(text);
    assert_string_equal(text, json);
    free(text);
}

static void assert_becomes(const char *json, const char *expected)
{
    size_t size = 0;
    char *packed = mw_json_to_msgpack(json, strlen(json), &size, NULL);

    assert_non_null(packed);
    assert_written((struct span){packed, size}, MW_JSON_COMPACT, expected);
    free(packed);
}

static void assert_refused(const char *json, int code, const char *word)
{
    struct mw_json_error error;
    size_t size = 0;

    assert_null(mw_json_to_msgpack(json, strlen(json), &size, &error));
    assert_int_equal(errno, code);
    assert_mentions(error.message, word);
}

static void values_come_back_unchanged(UNUSED void **state)
{
    static const char *const cases[] = {
        "[null,true,false,0,-1,0.1,1.0,-0.0,1e+300,0.30000000000000004]",
        "{\"z\":-9223372036854775808,\"a\":{},\"m\":[]}",
        "[1,\"\\\"9223372036854775808\",18446744073709551615,2.5,9223372036854775808,-3]",
        "[{\"$ext\":[-5,\"AQID\"]},18446744073709551615,7]",
        "\"a\\u0000\\u001b\\u007f\\u009b\\u202e\\n\\\\ é 😀\"",
        "[{\"$bytes\":\"\"},{\"$bytes\":\"/w==\"},{\"$bytes\":\"+/8=\"},{\"$bytes\":\"AAEC\"}]",
        "[{\"$float\":\"nan\"},{\"$float\":\"inf\"},{\"$float\":\"-inf\"}]",
        "{\"$bytes\":1,\"other\":2}",
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_becomes(cases[i], cases[i]);
    assert_becomes("\xef\xbb\xbf\t[1]\r\n", "[1]");
}

static void timestamps_of_each_width_are_written_in_utc(UNUSED void **state)
{
    assert_written(BYTES("\xd6\xff\x00\x00\x00\x01"), 0, "\"1970-01-01T00:00:01Z\"");
    assert_becomes("{\"$timestamp\":\"2001-02-03T04:05:06.5+01:30\"}",
                   "\"2001-02-03T02:35:06.500Z\"");
    assert_becomes("{\"$timestamp\":\"1901-01-01t00:00:00.000000001z\"}",
                   "\"1901-01-01T00:00:00.000000001Z\"");
    assert_written(BYTES("\xd7\xff\xff\xff\xff\xff\xff\xff\xff\xff"), 0,
                   "{\"$ext\": [-1, \"//////////8=\"]}");
}

static void what_json_lacks_is_still_written(UNUSED void **state)
{
    assert_written(BYTES("\xa1\xff"), 0, "{\"$bytes\": \"/w==\"}");
    assert_written(BYTES("\x83\x01\x02\xc0\x03\x81\x01\xa1x\x04"), 0,
                   "{\"1\": 2, \"null\": 3, \"{1:\\\"x\\\"}\": 4}");
    assert_written(BYTES("\x81\xa1k\x92\x01\x90"), MW_JSON_PRETTY,
                   "{\n  \"k\": [\n    1,\n    []\n  ]\n}");
    assert_null(mw_json_from_msgpack("\xdd\xff\xff\xff\xff", 5, 0));
    assert_int_equal(errno, EINVAL);
}

static void text_that_is_not_json_is_told_from_json_that_cannot_be_converted(UNUSED void **state)
{
    assert_refused("", EINVAL, "line 1");
    assert_refused("[18446744073709551615,\n,]", EINVAL, "line 2");
    assert_refused("123e4567-e89b-12d3-a456-426614174000", EINVAL, "line 1");
    assert_refused("123456789012345678901234567890 apples", EINVAL, "line 1");
    assert_refused("18446744073709551616", ERANGE, "too big");
    assert_refused("[1e999]", ERANGE, "overflow");
    assert_refused("{\"a\":1,\"a\":2}", ERANGE, "duplicate");
    assert_refused("{\"a\":1,\"a\":2,\"\\u0000\":3}", ERANGE, "duplicate");
    assert_refused("{\"\\u0000\":1e999}", ERANGE, "NUL");
    assert_refused("{\"\\u0000\":1} and so on", EINVAL, "NUL");
    assert_refused("{\"$bytes\":\"A\"}", ERANGE, "base64");
    assert_refused("{\"$bytes\":\"AA==AA\"}", ERANGE, "base64");
    assert_refused("{\"$ext\":[128,\"\"]}", ERANGE, "$ext");
    assert_refused("{\"$timestamp\":\"2001-02-30T00:00:00Z\"}", ERANGE, "$timestamp");
    assert_refused("{\"$timestamp\":\"2001-02-03T00:00:00\"}", ERANGE, "$timestamp");
    assert_refused("[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]", ERANGE,
                   "nested");
}

static void an_object_lives_as_long_as_its_zone(UNUSED void **state)
{
    const char json[] = "{\"name\": [\"value\", 1]}";
    msgpack_zone *zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    msgpack_object object;

    assert_true(mw_json_to_object(json, strlen(json), zone, &object, NULL));

    char *text = mw_json_from_object(&object, 0);
    assert_string_equal(text, json);
    free(text);
    msgpack_zone_free(zone);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_come_back_unchanged),
        cmocka_unit_test(timestamps_of_each_width_are_written_in_utc),
        cmocka_unit_test(what_json_lacks_is_still_written),
        cmocka_unit_test(text_that_is_not_json_is_told_from_json_that_cannot_be_converted),
        cmocka_unit_test(an_object_lives_as_long_as_its_zone),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
