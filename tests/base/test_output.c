/* test_output.c: own bytes and shared blocks leave in the order in which they came. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/output.h"

static struct buf filled(char letter, size_t size)
{
    struct buf bytes = {0};

    memset(buf_reserve(&bytes, size), letter, size);
    buf_commit(&bytes, size);
    return bytes;
}

/* Writes at most `step` bytes at a time, from at most two parts. */
static void drain(struct output *output, size_t step, struct buf *written)
{
    while (output_size(output) > 0) {
        struct iovec parts[2];
        const size_t count = output_peek(output, parts, COUNT_OF(parts)), before = written->size;

        for (size_t i = 0; i < count; i++)
            buf_append(written, parts[i].iov_base,
                       MIN(parts[i].iov_len, step - (written->size - before)));
        output_consume(output, written->size - before);
    }
}

static void the_order_is_kept_wherever_writes_end(UNUSED void **state)
{
    for (size_t step = 1; step < 64 * KIB; step = 3 * step + 1) {
        struct buf shared = filled('s', 2 * BLOCK_WORTH_BYTES), taken = filled('t', 100);
        struct buf expected = {0}, written = {0};
        struct block *block = block_create(&shared);
        struct output output = {0};

        buf_printf(&expected, "one%sTWO%s", buf_text(&block->bytes), buf_text(&taken));
        buf_printf(&expected, "%sthree", buf_text(&block->bytes));
        output_append(&output, span_of("one"));
        output_share(&output, block);
        output_append(&output, span_of("TWO"));
        output_take(&output, &taken);
        output_share(&output, block);
        output_append(&output, span_of("three"));
        block_release(&block);
        assert_int_equal(output_own_size(&output), strlen("oneTWOthree") + 100);
        drain(&output, step, &written);
        assert_true(span_equal(buf_span(&written), buf_span(&expected)));
        assert_int_equal(blocks_size() + output_own_size(&output), 0);
        output_release(&output);
        buf_release(&expected);
        buf_release(&written);
    }
}

static void a_block_is_counted_once_and_goes_with_its_last_holder(UNUSED void **state)
{
    struct buf bytes = filled('s', MIB);
    struct block *block = block_create(&bytes);
    struct output outputs[3] = {0};

    for (size_t i = 0; i < COUNT_OF(outputs); i++)
        output_share(&outputs[i], block);
    block_release(&block);
    for (size_t i = 0; i < COUNT_OF(outputs); i++) {
        assert_int_equal(blocks_size(), MIB);
        output_consume(&outputs[i], i);
        output_release(&outputs[i]);
    }
    assert_int_equal(blocks_size(), 0);
}

static void a_trim_frees_what_has_been_sent_and_keeps_the_rest(UNUSED void **state)
{
    struct output output = {.tail = filled('a', MIB)};

    output_append(&output, span_of("rest"));
    output_consume(&output, MIB);
    output_trim(&output);
    assert_true(span_is(buf_span(&output.tail), "rest"));
    assert_true(output.tail.consumed + output.tail.room < KIB);
    output_release(&output);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_order_is_kept_wherever_writes_end),
        cmocka_unit_test(a_block_is_counted_once_and_goes_with_its_last_holder),
        cmocka_unit_test(a_trim_frees_what_has_been_sent_and_keeps_the_rest),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
