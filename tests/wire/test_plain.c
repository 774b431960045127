/* test_plain.c: finding typed values, and the bounds on spelling them plainly. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "harness/bytes.h"
#include "wire/pack.h"
#include "wire/plain.h"
#include "wire/scan.h"
#include "wire/typed.h"

#define EMPTY_SET "\xd5\xc1\x08\x90"

static void pack_typed(struct buf *out, struct span body)
{
    msgpack_packer packer = pack_into(out);

    assert_int_equal(msgpack_pack_ext_with_body(&packer, body.data, body.size, TYPED_EXTENSION), 0);
}

/* Its items are all zero. */
static struct buf make_array(const char *type, const uint64_t *shape, size_t axes, size_t data_size)
{
    struct buf body = {0}, array = {0};

    buf_append(&body, "\x0a\0\0\0\0", 5);
    pack_array(&body, 4);
    pack_text(&body, "array");
    pack_text(&body, "C");
    pack_array(&body, axes);
    for (size_t i = 0; i < axes; i++)
        pack_uint(&body, shape[i]);
    pack_text(&body, type);
    body.data[4] = (char)(body.size - 5);
    while (data_size-- > 0)
        buf_append(&body, "", 1);
    pack_typed(&array, buf_span(&body));
    buf_release(&body);
    return array;
}

/* Releases the value. */
static struct plain_outcome spell(struct buf value, unsigned enclosing, size_t limit)
{
    struct buf plain = {0};
    const struct plain_outcome outcome = plain_spell(&plain, buf_span(&value), enclosing, limit);

    assert_true((outcome.code == MW_OK) == (plain.size > 0));
    buf_release(&plain);
    buf_release(&value);
    return outcome;
}

static void a_typed_value_is_found_wherever_it_stands_but_not_inside_bytes(UNUSED void **state)
{
    for (size_t before = 0; before < 20; before++) {
        struct buf list = {0};

        pack_array(&list, before + 2);
        for (size_t i = 0; i < before; i++)
            pack_uint(&list, i);
        pack_bin(&list, BYTES(EMPTY_SET));
        assert_false(typed_is_in(buf_span(&list)));
        buf_append(&list, EMPTY_SET, strlen(EMPTY_SET));
        assert_true(typed_is_in(buf_span(&list)));
        buf_release(&list);
    }
    assert_false(typed_is_in((struct span){0}));
    assert_false(typed_is_in(BYTES("\xd5\x41\xc1\xc1")));
}

static void all_else_is_copied_as_it_is(UNUSED void **state)
{
    struct buf plain = {0};

    plain_spell(&plain, BYTES("\x82\xcd\0\x01" EMPTY_SET "\xd5\xc1\x01\x80\xd4\x05\x07"), 0, MIB);
    assert_span_equal(buf_span(&plain), BYTES("\x82\xcd\0\x01\x90\xa4-128\xd4\x05\x07"));
    buf_release(&plain);
}

static void the_limit_is_exact(UNUSED void **state)
{
    const uint64_t count = 100;
    const size_t size = 3 + 9 * count;

    assert_int_equal(spell(make_array("<f2", &count, 1, 200), 0, size).code, MW_OK);
    assert_int_equal(spell(make_array("<f2", &count, 1, 200), 0, size - 1).code, MW_TOO_LARGE);
}

static void axes_count_as_nesting(UNUSED void **state)
{
    const uint64_t shape[] = {1, 1};

    assert_int_equal(spell(make_array("|u1", shape, 2, 1), SCAN_DEPTH_MAX - 2, MIB).code, MW_OK);
    assert_mentions(spell(make_array("|u1", shape, 2, 1), SCAN_DEPTH_MAX - 1, MIB).why, "deep");
    assert_mentions(spell(make_array("<c8", shape, 2, 8), SCAN_DEPTH_MAX - 2, MIB).why, "deep");
}

static void a_tiny_header_buys_little_work_whatever_the_limit(UNUSED void **state)
{
    const uint64_t shape[] = {UINT32_MAX, UINT32_MAX, 0};
    const struct plain_outcome outcomes[] = {
        spell(make_array("<f8", shape, 3, 0), 0, 1024 * MIB),
        spell(make_array("|S0", shape, 2, 0), 0, 1024 * MIB),
    };

    for (size_t i = 0; i < COUNT_OF(outcomes); i++) {
        assert_int_equal(outcomes[i].code, MW_TOO_LARGE);
        assert_in_range(outcomes[i].work, MIB, MIB + 4 * KIB);
    }
}

static void a_size_that_overflows_is_malformed(UNUSED void **state)
{
    const uint64_t shape[] = {1U << 31, 1U << 30};

    assert_int_equal(spell(make_array("<f8", shape, 2, 0), 0, MIB).code, MW_BAD_REQUEST);
}

static void a_huge_integer_is_refused_before_any_division(UNUSED void **state)
{
    struct buf body = {0}, value = {0};

    while (body.size < MIB)
        buf_append(&body, "\x01", 1);
    pack_typed(&value, buf_span(&body));
    buf_release(&body);

    const struct plain_outcome outcome = spell(value, 0, 64 * MIB);
    assert_int_equal(outcome.code, MW_TOO_LARGE);
    assert_int_equal(outcome.work, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_typed_value_is_found_wherever_it_stands_but_not_inside_bytes),
        cmocka_unit_test(all_else_is_copied_as_it_is),
        cmocka_unit_test(the_limit_is_exact),
        cmocka_unit_test(axes_count_as_nesting),
        cmocka_unit_test(a_tiny_header_buys_little_work_whatever_the_limit),
        cmocka_unit_test(a_size_that_overflows_is_malformed),
        cmocka_unit_test(a_huge_integer_is_refused_before_any_division),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
