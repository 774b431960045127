/* test_file.c: a file's bytes become the same text, wherever its pieces end. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/file.h"
#include "harness/bytes.h"

static const char *decode_in_pieces(struct span file, size_t piece, struct buf *text)
{
    struct file_decoder decoder = {0};
    struct buf bytes = {0};
    const char *problem = NULL;

    for (size_t at = 0; problem == NULL && at < file.size; at += piece) {
        buf_append(&bytes, file.data + at, MIN(piece, file.size - at));
        problem = file_decode_piece(&decoder, &bytes, false, text);
    }
    if (problem == NULL)
        problem = file_decode_piece(&decoder, &bytes, true, text);
    buf_release(&bytes);
    return problem;
}

static void assert_decoded(struct span file, const char *expected)
{
    for (size_t piece = 1; piece <= file.size + 1; piece++) {
        struct buf text = {0};

        assert_null(decode_in_pieces(file, piece, &text));
        assert_string_equal(buf_text(&text), expected);
        buf_release(&text);
    }
}

static void assert_refused(struct span file, const char *words)
{
    struct buf bytes = {0};

    buf_append(&bytes, file.data, file.size);
    assert_mentions(file_decode(&bytes), words);
    buf_release(&bytes);
}

static void a_mark_names_the_encoding(UNUSED void **state)
{
    assert_decoded(BYTES("\xef\xbb\xbf\xc3\xa9\r\n"), "é\r\n");
    assert_decoded(BYTES("\xff\xfe\xe9\x00\x3d\xd8\x00\xde\n\x00"), "é😀\n");
    assert_decoded(BYTES("\xfe\xff\x00\xe9\xd8\x3d\xde\x00\x00\n"), "é😀\n");
    assert_decoded(BYTES("\xff\xfe"), "");
    assert_decoded(BYTES(""), "");
}

static void other_bytes_stay_as_they_are(UNUSED void **state)
{
    assert_decoded(BYTES("# caf\xe9\r"), "# caf\xe9\r");
    assert_decoded(BYTES("\xef\xbb"), "\xef\xbb");
}

static void a_short_first_line_does_not_wait_for_more(UNUSED void **state)
{
    struct file_decoder decoder = {0};
    struct buf bytes = {0};
    struct buf text = {0};

    buf_printf(&bytes, "1\n");
    assert_null(file_decode_piece(&decoder, &bytes, false, &text));
    assert_string_equal(buf_text(&text), "1\n");
    buf_release(&bytes);
    buf_release(&text);
}

static void what_is_no_text_is_refused(UNUSED void **state)
{
    assert_refused(BYTES("x\0y\0"), "UTF-16 with no byte order mark");
    assert_refused(BYTES("\0x\0y"), "UTF-16 with no byte order mark");
    assert_refused(BYTES("some\0more"), "NUL");
    assert_refused(BYTES("\xff\xfex\0y"), "bad UTF-16");
    assert_refused(BYTES("\xff\xfe\x00\xdex\0"), "bad UTF-16");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mark_names_the_encoding),
        cmocka_unit_test(other_bytes_stay_as_they_are),
        cmocka_unit_test(a_short_first_line_does_not_wait_for_more),
        cmocka_unit_test(what_is_no_text_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
