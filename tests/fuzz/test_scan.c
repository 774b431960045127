/* test_scan.c: the scanner's limits, and seeded comparisons of it with msgpack-c. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "wire/pack.h"
#include "wire/plain.h"
#include "wire/scan.h"
#include "wire_properties.h"

#define BYTES(literal) ((struct span){literal, sizeof(literal) - 1})

static enum scan_result scan_once(struct span input, size_t limit)
{
    struct scanner scanner = {0};

    return scan_next(&scanner, input, limit);
}

static size_t below(size_t bound)
{
    return (size_t)random() % bound;
}

static void append_random(struct buf *out, size_t count)
{
    while (count-- > 0)
        buf_append(out, &(char){(char)random()}, 1);
}

/* A first byte and a number after it, in whichever width that form has. */
static void append_head(struct buf *out, size_t first, size_t width, size_t number)
{
    buf_append(out, &(char){(char)first}, 1);
    while (width-- > 0)
        buf_append(out, &(char){(char)(number >> 8 * width)}, 1);
}

static void generate_container(struct buf *out, unsigned depth);

/* Every form of the format, the wasteful ones too. */
static void generate(struct buf *out, unsigned depth)
{
    static const uint8_t fixed[][2] = {
        {0xc0, 0}, {0xc2, 0}, {0xc3, 0}, {0xca, 4},  {0xcb, 8}, {0xcc, 1}, {0xcd, 2},
        {0xce, 4}, {0xcf, 8}, {0xd0, 1}, {0xd1, 2},  {0xd2, 4}, {0xd3, 8}, {0xd4, 2},
        {0xd5, 3}, {0xd6, 5}, {0xd7, 9}, {0xd8, 17}, {0x07, 0}, {0xe9, 0}, {0xa3, 3},
    };
    static const uint8_t sized[] = {0xc4, 0xc7, 0xd9};
    const size_t choice = below(depth > 0 ? 4 : 2);

    if (choice == 0) {
        const uint8_t *form = fixed[below(COUNT_OF(fixed))];

        append_head(out, form[0], 0, 0);
        append_random(out, form[1]);
    } else if (choice == 1) {
        size_t first = sized[below(COUNT_OF(sized))];
        size_t step = below(3);
        size_t size = below(step > 0 && below(8) == 0 ? 300 : 12);

        append_head(out, first + step, (size_t)1 << step, size);
        append_random(out, size + (first == 0xc7));
    } else {
        generate_container(out, depth);
    }
}

static void generate_container(struct buf *out, unsigned depth)
{
    const bool map = below(2) == 0;
    const size_t count = below(4);
    const size_t step = below(3);

    if (step == 0)
        append_head(out, (map ? 0x80 : 0x90) + count, 0, 0);
    else
        append_head(out, (map ? 0xdd : 0xdb) + step, 2 * step, count);
    for (size_t i = 0; i < (map ? 2 * count : count); i++)
        generate(out, depth - 1);
}

/* In memory of exactly that size, so that a sanitizer sees a read past the end. */
static void assert_properties(struct span input, unsigned seed)
{
    char *exact = memcpy(xmalloc(input.size), input.data, input.size);
    const char *broken = wire_broken_property((struct span){exact, input.size});

    free(exact);
    if (broken != NULL)
        fail_msg("seed %u breaks: %s", seed, broken);
}

static void random_values_end_where_msgpack_c_says(UNUSED void **state)
{
    struct buf value = {0};

    for (unsigned seed = 1; seed <= 4000; seed++) {
        srandom(seed);
        buf_clear(&value);
        generate(&value, 5);
        assert_int_equal(scan_whole(buf_span(&value), 0), SCAN_DONE);
        assert_int_equal(scan_once(buf_span(&value), value.size), SCAN_DONE);
        assert_int_equal(scan_once(buf_span(&value), value.size - 1), SCAN_TOO_LARGE);
        assert_properties(buf_span(&value), seed);
        assert_properties((struct span){value.data, below(value.size)}, seed);
        append_random(&value, 3);
        assert_properties(buf_span(&value), seed);
    }
    buf_release(&value);
}

static void damaged_messages_are_judged_as_msgpack_c_judges_them(UNUSED void **state)
{
    struct buf value = {0};

    for (unsigned seed = 1; seed <= 8000; seed++) {
        bool options = seed % 2 == 0;

        srandom(seed);
        buf_clear(&value);
        buf_append(&value, options ? "\x95\x00\x07\xa1m" : "\x94\x00\x07\xa1m", 5);
        generate_container(&value, 3);
        if (options) {
            buf_printf(&value, "\x82\xa4meta\x81\xa1k\xa1v\xaatimeout_ms");
            generate(&value, 0);
        }
        for (size_t left = below(3); left > 0; left--)
            value.data[below(value.size)] = (char)random();
        assert_properties(buf_span(&value), seed);
    }
    buf_release(&value);
}

/* Each is the body of a typed value. */
static void damaged_typed_values_are_spelled_or_refused_within_bounds(UNUSED void **state)
{
    const struct span bodies[] = {
        BYTES("\x01\xff\0\0\0\0\0\0\0\0"),
        BYTES("\x08\x92\xd5\xc1\x09\x90\xd5\xc1\x02\x31"),
        BYTES("\x0a\0\0\0\x0b\x94\xa0\xa1\x46\x92\x02\x02\xa3<f2abcdefgh"),
        BYTES("\x0a\0\0\0\x0f\x94\xa0\xa1\x43\x91\x01\xa8<M8[7as]abcdefg\0"),
        BYTES("\x0a\0\0\0\x0d\x94\xa0\xa1\x43\x91\x01\xa6>m8[W]abcdefgh"),
        BYTES("\x0a\0\0\0\x09\x94\xa0\xa1\x43\x91\x02\xa2|O\x92\xc0\xd5\xc1\x08\x90"),
        BYTES("\x0a\0\0\0\x10\x94\xa6masked\xa1\x43\x91\x02\xa3|S1ab\0\x01z"),
        BYTES("\x0a\0\0\0\x19\x94\xa0\xa1\x43\x90\x92\x08\x92\x94\xa0\0\x91\x02\xa3<U1"
              "\x94\xa0\0\x90\xa3<c8a\0\0\0b\0\0\0"),
    };
    static const char likely[] = "0189bcfiuMmOSUVDY\0\x01\x02\x7f\x90\x91\x92\xce\xcf\xff";
    struct buf value = {0}, plain = {0};

    for (unsigned seed = 0; seed < 40000; seed++) {
        const struct span body = bodies[seed % COUNT_OF(bodies)];
        const bool is_whole = seed < COUNT_OF(bodies);

        srandom(seed);
        buf_clear(&value);
        append_head(&value, 0xc7, 1, body.size);
        buf_append(&value, "\xc1", 1);
        buf_append(&value, body.data, body.size);
        if (value.data == NULL)
            abort();
        if (is_whole)
            assert_int_equal(plain_spell(&plain, buf_span(&value), 0, MIB).code, MW_OK);
        for (size_t left = is_whole ? 0 : 1 + below(3); left > 0; left--)
            value.data[3 + below(body.size)] =
                below(4) == 0 ? (char)random() : likely[below(sizeof(likely) - 1)];
        assert_properties(buf_span(&value), seed);
        buf_release(&plain);
    }
    buf_release(&value);
}

static void a_huge_claim_is_refused_from_its_head_alone(UNUSED void **state)
{
    assert_int_equal(scan_once(BYTES("\xdd\xff\xff\xff\xff"), 64 * MIB), SCAN_TOO_LARGE);
    assert_int_equal(scan_once(BYTES("\xdf\x02\x00\x00\x00"), 64 * MIB), SCAN_TOO_LARGE);
    assert_int_equal(scan_once(BYTES("\x91\xc6\x04\x00\x00\x00"), 64 * MIB), SCAN_TOO_LARGE);
    assert_int_equal(scan_once(BYTES("\xc9\xff\xff\xff\xff\x01"), 64 * MIB), SCAN_TOO_LARGE);
    assert_int_equal(scan_once(BYTES("\xdc\x00\x3c"), 100), SCAN_MORE);
    assert_int_equal(scan_once(BYTES("\xdc\x00\x3c\xdc\x00\x3c"), 100), SCAN_TOO_LARGE);
}

static void nesting_stops_at_the_limit_and_empty_containers_count(UNUSED void **state)
{
    char nested[SCAN_DEPTH_MAX + 1];
    const struct span deepest = {nested + 1, SCAN_DEPTH_MAX};

    memset(nested, 0x91, SCAN_DEPTH_MAX);
    nested[SCAN_DEPTH_MAX] = (char)0x80;
    assert_int_equal(scan_once(deepest, MIB), SCAN_DONE);
    assert_properties(deepest, 0);
    assert_int_equal(scan_whole(deepest, 1), SCAN_TOO_DEEP);
    assert_int_equal(scan_once((struct span){nested, sizeof(nested)}, MIB), SCAN_TOO_DEEP);
}

static void a_whole_value_has_nothing_missing_and_nothing_after(UNUSED void **state)
{
    assert_int_equal(scan_whole((struct span){0}, 0), SCAN_MALFORMED);
    assert_int_equal(scan_whole(BYTES("\x92\x01"), 0), SCAN_MALFORMED);
    assert_int_equal(scan_whole(BYTES("\x01\x01"), 0), SCAN_MALFORMED);
    assert_int_equal(scan_whole(BYTES("\xc1"), 0), SCAN_MALFORMED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_values_end_where_msgpack_c_says),
        cmocka_unit_test(damaged_messages_are_judged_as_msgpack_c_judges_them),
        cmocka_unit_test(damaged_typed_values_are_spelled_or_refused_within_bounds),
        cmocka_unit_test(a_huge_claim_is_refused_from_its_head_alone),
        cmocka_unit_test(nesting_stops_at_the_limit_and_empty_containers_count),
        cmocka_unit_test(a_whole_value_has_nothing_missing_and_nothing_after),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
