/* test_json.c: JSON to MessagePack and back, as the table in json.h promises. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <math.h>
#include <mwpool/json.h>
#include <stdio.h>
#include <stdlib.h>

#include "harness/bytes.h"
#include "wire/json_stream.h"
#include "wire/pack.h"

static int read_in_pieces(struct span json, size_t piece, size_t limit, struct buf *packed,
                          struct mw_json_error *error)
{
    struct json_reader *reader = json_reader_create(limit);

    for (size_t at = 0; at < json.size; at += piece)
        (void)json_reader_feed(reader, (struct span){json.data + at, MIN(piece, json.size - at)});

    int failure = json_reader_finish(reader, packed);
    if (failure != 0)
        (void)snprintf(error->message, sizeof(error->message), "%s", json_reader_error(reader));
    json_reader_destroy(&reader);
    return failure;
}

/* Wherever the pieces end, the outcome is that of the whole text. */
static void assert_same_in_pieces(const char *json, int code, struct span expected)
{
    for (size_t piece = 1; piece <= 7; piece++) {
        struct mw_json_error error = {""};
        struct buf packed = {0};

        assert_int_equal(read_in_pieces(span_of(json), piece, MIB, &packed, &error), code);
        assert_true(span_equal(code == 0 ? buf_span(&packed) : span_of(error.message), expected));
        buf_release(&packed);
    }
}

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
    assert_same_in_pieces(json, 0, (struct span){packed, size});
    free(packed);
}

static void assert_refused(const char *json, int code, const char *word)
{
    struct mw_json_error error;
    size_t size = 0;

    assert_null(mw_json_to_msgpack(json, strlen(json), &size, &error));
    assert_int_equal(errno, code);
    assert_mentions(error.message, word);
    assert_same_in_pieces(json, code, span_of(error.message));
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

static void assert_not_written(struct span packed, const char *words)
{
    assert_null(mw_json_from_msgpack(packed.data, packed.size, MW_JSON_PRETTY));
    assert_int_equal(errno, ERANGE);
    assert_mentions(mw_json_last_error(), words);
}

static void two_keys_that_are_spelled_alike_are_refused_by_name(UNUSED void **state)
{
    assert_not_written(BYTES("\x82\x01\xc0\xa1\x31\xc0"), "\"1\"");
    assert_not_written(BYTES("\x82\xcc\x01\xc0\xd0\x01\xc0"), "\"1\"");
    assert_not_written(BYTES("\x82\xa1k\xc0\xd9\x01k\xc0"), "\"k\"");
    assert_not_written(BYTES("\x82\xa4true\xc0\xc3\xc0"), "\"true\"");
    assert_not_written(BYTES("\x82\xc0\xc0\xa4null\xc0"), "\"null\"");
    assert_not_written(BYTES("\x82\xca\x3f\xc0\0\0\xc0\xcb\x3f\xf8\0\0\0\0\0\0\xc0"), "\"1.5\"");
    assert_not_written(BYTES("\x82\x92\x01\x02\xc0\xa5[1,2]\xc0"), "\"[1,2]\"");
    assert_not_written(BYTES("\x82\xa1\xff\xc0\xc4\x01\xff\xc0"), "/w==");
    assert_not_written(BYTES("\x82\xd6\xff\0\0\0\x01\xc0\xb4"
                             "1970-01-01T00:00:01Z\xc0"),
                       "\"1970-01-01T00:00:01Z\"");
    assert_not_written(BYTES("\x83\x07\x82\x08\xc0\x09\xc0\x08\xc0\xa1\x37\xc0"), "\"7\"");
    assert_written(BYTES("\x92\x82\x01\x82\x01\x02\x02\x03\x02\xc0\x82\x01\xc0\x0b\xc0"),
                   MW_JSON_COMPACT,
                   "[{\"1\":{\"1\":2,\"2\":3},\"2\":null},{\"1\":null,\"11\":null}]");
}

static void a_key_is_found_repeated_many_pieces_later(UNUSED void **state)
{
    const size_t count = 200000;
    struct buf packed = {0}, text = {0};
    int result = EAGAIN;

    pack_map(&packed, count + 1);
    for (size_t i = 0; i < count; i++) {
        pack_uint(&packed, i);
        pack_nil(&packed);
    }
    pack_key_bool(&packed, "3", true);

    struct json_writer writer = {buf_span(&packed)}, abandoned = writer;
    while (result == EAGAIN)
        result = json_writer_next(&writer, &text, KIB);
    assert_int_equal(result, ERANGE);
    assert_mentions(writer.why, "\"3\"");
    assert_int_equal(json_writer_next(&abandoned, &text, KIB), EAGAIN);
    json_writer_release(&abandoned);
    buf_release(&packed);
    buf_release(&text);
}

static void a_long_key_that_is_no_string_is_refused(UNUSED void **state)
{
    struct buf packed = {0};

    pack_map(&packed, 1);
    pack_array(&packed, 10000);
    for (int i = 0; i < 10000; i++)
        pack_double(&packed, 0.1);
    pack_nil(&packed);
    assert_not_written(buf_span(&packed), "too long");
    buf_release(&packed);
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
    assert_refused("{\"\\u0000\":1} and so on", EINVAL, "trailing");
    assert_refused("{\"$bytes\":\"A\"}", ERANGE, "base64");
    assert_refused("{\"$bytes\":\"AA==AA\"}", ERANGE, "base64");
    assert_refused("{\"$ext\":[128,\"\"]}", ERANGE, "$ext");
    assert_refused("{\"$timestamp\":\"2001-02-30T00:00:00Z\"}", ERANGE, "$timestamp");
    assert_refused("{\"$timestamp\":\"2001-02-03T00:00:00\"}", ERANGE, "$timestamp");
    assert_refused("[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]", ERANGE,
                   "nested");
}

static void what_yajl_would_let_through_is_refused(UNUSED void **state)
{
    assert_becomes("\"\\ud83d\\uDE00 \\\\ud83d\"", "\"😀 \\\\ud83d\"");
    assert_refused("[\"é\",\n \"é\\ud83d\"]", EINVAL, "line 2, column 4: half a surrogate");
    assert_refused("\"\\ud83d\\u0041\"", EINVAL, "surrogate");
    assert_refused("\"\\ude00\"", EINVAL, "surrogate");
    assert_refused("\"\xc0\x80\"", EINVAL, "column 2: this is not UTF-8");
    assert_refused("{\"\xed\xa0\x80\":1}", EINVAL, "UTF-8");
    assert_refused("\"\xf4\x90\x80\x80\"", EINVAL, "UTF-8");
    assert_refused("[1,\v2]", EINVAL, "control character");
    assert_refused("\f1", EINVAL, "control character");
    assert_refused("{} \"more", EINVAL, "closing quote");
    assert_refused("-9223372036854775809", ERANGE, "too big");
}

static void a_form_is_no_level_of_nesting(UNUSED void **state)
{
    const char *json = "[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[{\"$ext\":[1,\"AA==\"]}"
                       "]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]";

    assert_becomes(json, json);
}

static void containers_get_the_shortest_head(UNUSED void **state)
{
    static const unsigned counts[] = {0, 15, 16, 65535, 65536};

    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        struct buf json = {0};
        struct buf expected = {0};

        buf_printf(&json, "[{");
        pack_array(&expected, 2);
        pack_map(&expected, counts[i]);
        for (unsigned n = 0; n < counts[i]; n++) {
            char key[16];

            (void)snprintf(key, sizeof(key), "%u", n);
            buf_printf(&json, "%s\"%s\":%u", n > 0 ? "," : "", key, n);
            pack_key_uint(&expected, key, n);
        }
        buf_printf(&json, "},{\"0\":1}]");
        pack_map(&expected, 1);
        pack_key_uint(&expected, "0", 1);
        assert_same_in_pieces(buf_text(&json), 0, buf_span(&expected));

        buf_truncate(&json, json.size - strlen("},{\"0\":1}]"));
        buf_printf(&json, ",\"\\u0037\":0}]");
        if (counts[i] > 7)
            assert_refused(buf_text(&json), ERANGE, "duplicate object key \"7\"");
        buf_release(&json);
        buf_release(&expected);
    }
}

static void the_limit_is_on_what_is_packed(UNUSED void **state)
{
    const struct span json = span_of("{\"$bytes\":\"AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\"}");
    struct json_reader *reader = json_reader_create(100);
    struct mw_json_error error;
    struct buf packed = {0};
    int failure = json_reader_feed(reader, span_of("["));

    assert_int_equal(read_in_pieces(json, 1, 31, &packed, &error), EMSGSIZE);
    assert_int_equal(read_in_pieces(json, 1, 32, &packed, &error), 0);
    assert_int_equal(packed.size, 32);
    buf_release(&packed);

    for (int i = 0; i < 1000 && failure == 0; i++)
        failure = json_reader_feed(reader, span_of("0,"));
    assert_int_equal(failure, EMSGSIZE);
    json_reader_destroy(&reader);
}

static void long_strings_are_written_in_bounded_pieces(UNUSED void **state)
{
    struct buf json = {0};
    struct buf text = {0};
    size_t size = 0;
    int result = EAGAIN;

    buf_printf(&json, "[\"");
    for (int i = 0; i < 50000; i++)
        buf_printf(&json, "é😀\\n");
    buf_printf(&json, "\",{\"$bytes\":\"%0400000d\"},1]", 0);

    char *packed = mw_json_to_msgpack(json.data, json.size, &size, NULL);
    struct json_writer writer = {.rest = {packed, size}, .flags = MW_JSON_COMPACT};
    while (result == EAGAIN) {
        const size_t before = text.size;

        result = json_writer_next(&writer, &text, 16 * KIB);
        assert_in_range(text.size - before, 1, 32 * KIB);
    }
    assert_int_equal(result, 0);
    assert_true(span_equal(buf_span(&text), buf_span(&json)));
    free(packed);
    buf_release(&json);
    buf_release(&text);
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

static void assert_written_as_by_printf(double value)
{
    struct buf packed = {0};
    char text[40];

    for (int digits = 15; digits <= 17; digits++) {
        (void)snprintf(text, sizeof(text), "%.*g", digits, value);
        if (!islessgreater(strtod(text, NULL), value))
            break;
    }
    if (strpbrk(text, ".e") == NULL)
        memcpy(text + strlen(text), ".0", sizeof(".0"));
    pack_double(&packed, value);
    assert_written(buf_span(&packed), MW_JSON_COMPACT, text);
    buf_release(&packed);
}

static void floats_get_the_digits_that_printf_would_give(void **state UNUSED)
{
    static const double edges[] = {1e-5, 1e-4, 1e-3, 0.1, 1, 10, 1e14, 0x1p49, 1e15, 1e16, 0x1p-13};
    unsigned short seed[3] = {1, 2, 3};

    for (size_t i = 0; i < COUNT_OF(edges); i++)
        for (int step = -40; step <= 40; step++)
            assert_written_as_by_printf(edges[i] * (1 + step * 0x1p-53));
    for (int i = 0; i < 30000; i++) {
        const double scale = (double)(UINT64_C(1) << i % 64) / (i % 2 ? 0x1p10 : -0x1p14);
        const double value = scale * (erand48(seed) + erand48(seed) * 0x1p-48);

        assert_written_as_by_printf(value);
        assert_written_as_by_printf((float)value);
        assert_written_as_by_printf((double)nrand48(seed) / 1000);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_come_back_unchanged),
        cmocka_unit_test(floats_get_the_digits_that_printf_would_give),
        cmocka_unit_test(timestamps_of_each_width_are_written_in_utc),
        cmocka_unit_test(what_json_lacks_is_still_written),
        cmocka_unit_test(two_keys_that_are_spelled_alike_are_refused_by_name),
        cmocka_unit_test(a_key_is_found_repeated_many_pieces_later),
        cmocka_unit_test(a_long_key_that_is_no_string_is_refused),
        cmocka_unit_test(text_that_is_not_json_is_told_from_json_that_cannot_be_converted),
        cmocka_unit_test(what_yajl_would_let_through_is_refused),
        cmocka_unit_test(a_form_is_no_level_of_nesting),
        cmocka_unit_test(containers_get_the_shortest_head),
        cmocka_unit_test(the_limit_is_on_what_is_packed),
        cmocka_unit_test(long_strings_are_written_in_bounded_pieces),
        cmocka_unit_test(an_object_lives_as_long_as_its_zone),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
